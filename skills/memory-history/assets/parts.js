// The data, and the small parts from which everything is drawn. Text reaches the page only as text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const keyed = (rows) => new Map(rows.map((row) => [row.key, row]));
const lessons = keyed(data.lessons);
const sessions = keyed(data.sessions);
const repeats = keyed(data.repeats);

const DAY_FORMAT = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium" });
const TIME_FORMAT = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });
const TONES = {
  active: "good",
  stopped: "good",
  "still happening": "bad",
  "to review": "open",
  "not a lesson yet": "open",
};

const day = (at) => (at ? DAY_FORMAT.format(new Date(at)) : "");
const time = (at) => TIME_FORMAT.format(new Date(at));
const number = (count) => count.toLocaleString("en");
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const dotted = (...parts) => parts.filter(Boolean).join(" · ");
const address = (tab, key) => `#${tab}/${encodeURIComponent(key)}`;
const projectName = (row) => (Object.keys(data.projects).length > 1 ? data.projects[row.project] : "");

/** An element, named with its classes as `p.muted`. A child that is empty, false or 0 is left out. */
function element(selector, ...children) {
  const [name, ...classes] = selector.split(".");
  const made = document.createElement(name);
  made.classList.add(...classes);
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

function withAttributes(target, attributes) {
  for (const [name, value] of Object.entries(attributes)) target.setAttribute(name, value);
  return target;
}

/** Text in which what stands between backticks is set as code. */
function prose(text) {
  return text.split(/`([^`\n]+)`/).map((part, place) => (place % 2 ? element("code", part) : part));
}

function badge(text) {
  return element(`span.badge.${TONES[text] ?? "plain"}`, text);
}

function link(tab, key, ...children) {
  return withAttributes(element("a", children), { href: address(tab, key) });
}

function sessionLink(key) {
  const session = sessions.get(key);
  return session
    ? link("sessions", key, session.title || session.id)
    : `session ${key.slice(0, 8)}, which is not on this page`;
}

function lessonLink(lesson) {
  return link("lessons", lesson.key, prose(lesson.title));
}

/** A titled part of the details, or nothing if it would be empty. */
function section(title, ...children) {
  const content = children.flat(Infinity).filter(Boolean);
  return content.length > 0 && element("section", element("h3", title), content);
}

/** The first rows, and a button for the next, since one lesson can have been recalled thousands of times. */
function some(rows, draw, step = 8) {
  const list = element("ul");
  const more = element("button.more");
  const extend = () => {
    const shown = list.children.length;
    const next = rows.slice(shown, shown * 4 + step);
    list.append(...next.map((row) => element("li", draw(row))));
    more.textContent = `Show more (${number(rows.length - shown - next.length)} left)`;
    more.hidden = shown + next.length === rows.length;
    list.children[shown]?.querySelector("a")?.focus(); // has no effect before the list is on the page
  };
  more.addEventListener("click", extend);
  extend();
  return rows.length > 0 && [list, more];
}

/** A line to paste. */
function pasteable(purpose, line) {
  const code = element("code", line);
  const copy = withAttributes(element("button", "Copy"), { "aria-label": `Copy ${line}` });
  copy.addEventListener("click", async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(line);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "Selected";
    }
  });
  return element("div.command", element("span.muted", purpose), code, copy);
}

function command(purpose, words) {
  return pasteable(purpose, `${data.launcher} ${words}`);
}
