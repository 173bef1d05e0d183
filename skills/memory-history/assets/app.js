// Tabs, filters and keys. The address names the tab and the open row, so that links and the Back button work.
const ANY = { kind: "Any kind", state: "Any state", host: "Any host", project: "Any project" };
const FACETS = Object.keys(ANY);
const OWN_FACETS = ["kind", "state"]; // their values mean nothing in another tab
const FIELDS = ["search", ...FACETS, "from", "to"];
const NAMES = Object.keys(TABS);
const [search, detail] = ["search", "detail"].map(byId);
const list = new List(byId("list"), choose);
let current = "";

function filtersFor(name) {
  const facets = FACETS.filter((facet) => byId(facet).value && (name === current || !OWN_FACETS.includes(facet)));
  const moment = (id, clock) => {
    const date = new Date(`${byId(id).value}T${clock}`);
    return isNaN(date) ? "" : date.toISOString().replace(".000", "");
  };
  return {
    words: search.value.toLowerCase().split(/\s+/).filter(Boolean),
    chosen: facets.map((facet) => [facet, byId(facet).value]),
    from: moment("from", "00:00:00"),
    to: moment("to", "23:59:59"),
  };
}

function offer(facet, values) {
  const name = (value) => (facet === "project" ? data.projects[value] : value);
  const options = [...new Set(values)].sort().map((value) => new Option(name(value), value));
  byId(facet).replaceChildren(new Option(ANY[facet], ""), ...options);
  byId(facet).hidden = options.length < (facet === "project" ? 2 : 1);
}

function switchTo(name) {
  current = name;
  for (const other of NAMES) {
    withAttributes(byId(`tab-${other}`), { "aria-selected": other === name, tabindex: other === name ? 0 : -1 });
  }
  for (const facet of OWN_FACETS) offer(facet, TABS[name].rows.flatMap(TABS[name][facet]));
  byId("panel").setAttribute("aria-labelledby", `tab-${name}`);
  list.box.setAttribute("aria-label", TABS[name].title);
}

/** Apply the filters, and stand on the row with this key or else on the first. */
function refresh(key) {
  const tab = TABS[current];
  const found = Object.fromEntries(NAMES.map((name) => [name, matching(TABS[name], filtersFor(name))]));
  const rows = found[current];
  const isFiltered = FIELDS.some((id) => byId(id).value);
  for (const name of NAMES) byId(`tab-${name}`).querySelector("b").textContent = number(found[name].length);
  const total = plural(tab.rows.length, tab.noun);
  byId("found").textContent = dotted(
    isFiltered ? `${number(rows.length)} of ${total}` : total,
    tab.leftOff && `${number(tab.leftOff)} older ones are left off`,
  );
  byId("clear").hidden = !isFiltered;
  byId("empty").hidden = rows.length > 0;
  byId("empty").replaceChildren(element("p", prose(tab.rows.length ? "Nothing here matches." : tab.none)));
  list.show(
    rows,
    tab.line,
    Math.max(
      rows.findIndex((row) => row.key === key),
      0,
    ),
  );
  showDetails();
}

function showDetails() {
  const row = list.rows[list.place];
  const back = element("button.back", `← ${TABS[current].title}`);
  back.addEventListener("click", backToList);
  detail.replaceChildren(element("article", row && [back, TABS[current].details(row)]));
  detail.hidden = !row;
  detail.scrollTop = 0;
}

function choose(place, opens) {
  list.moveTo(place);
  showDetails();
  const chosen = address(current, list.rows[place].key);
  const isNewScreen = opens && !detail.offsetParent; // a narrow window shows the list or the details
  history[isNewScreen ? "pushState" : "replaceState"](null, "", chosen);
  if (opens) openDetails();
}

function openDetails() {
  document.body.classList.add("reading");
  detail.focus();
}

function backToList() {
  document.body.classList.remove("reading");
  list.moveTo(list.place);
  (list.box.hidden ? byId(`tab-${current}`) : list.box).focus();
}

function clearFilters() {
  for (const id of FIELDS) byId(id).value = "";
}

function followAddress() {
  const [wanted, encoded] = location.hash.slice(1).split("/");
  const name = NAMES.includes(wanted) ? wanted : (NAMES.find((other) => TABS[other].rows.length) ?? "lessons");
  const row = encoded && TABS[name].rows.find((one) => encodeURIComponent(one.key) === encoded);
  if (name !== current) switchTo(name);
  if (row && !matching(TABS[name], filtersFor(name)).includes(row)) clearFilters();
  document.body.classList.remove("reading");
  refresh(row?.key);
  if (row) openDetails();
}

function goTo(name) {
  history.pushState(null, "", `#${name}`);
  followAddress();
}

function tabButton(name, place) {
  const button = element("button", element("span", TABS[name].title), element("b"), element("small", TABS[name].about));
  button.addEventListener("click", () => goTo(name));
  button.addEventListener("keydown", (event) => {
    const next = { ArrowRight: place + 1, ArrowLeft: place - 1, Home: 0, End: -1 }[event.key];
    if (next === undefined || event.altKey) return;
    goTo(NAMES.at(next % NAMES.length));
    byId(`tab-${current}`).focus();
  });
  return withAttributes(button, { id: `tab-${name}`, role: "tab", "aria-controls": "panel" });
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const isTyping = event.target.matches("input, select");
  if (event.key === "Escape" || (event.target === search && ["ArrowDown", "Enter"].includes(event.key))) {
    backToList();
  } else if (!isTyping && event.key === "/") {
    document.body.classList.remove("reading");
    search.focus();
    search.select();
  } else if (!isTyping && NAMES[event.key - 1]) {
    goTo(NAMES[event.key - 1]);
    backToList();
  } else {
    return;
  }
  event.preventDefault();
}

function start() {
  const dashboard = withAttributes(element("a.button", "Is it helping?"), { href: data.dashboard });
  document.title = `Memory · ${data.title}`;
  byId("title").textContent = data.title;
  byId("made").textContent = `As of ${time(data.generated)}. Read it before you share it.`;
  byId("dashboard").append(
    data.dashboard ? dashboard : element("span.muted", prose("Is it helping? `memory measure --html`")),
  );
  byId("tabs").append(...NAMES.map(tabButton));
  offer(
    "host",
    [...data.sessions, ...data.injections].map((row) => row.host),
  );
  offer("project", Object.keys(data.projects));
  byId("tools").addEventListener("input", () => refresh());
  byId("clear").addEventListener("click", () => {
    clearFilters();
    refresh();
    search.focus();
  });
  byId("unfold").addEventListener("click", ({ target }) => {
    target.setAttribute("aria-expanded", target.getAttribute("aria-expanded") === "false");
  });
  byId("theme").addEventListener("click", () => {
    const root = document.documentElement;
    root.dataset.theme = getComputedStyle(root).colorScheme === "dark" ? "light" : "dark";
  });
  addEventListener("keydown", onKey);
  addEventListener("hashchange", followAddress);
  followAddress();
}

start();
