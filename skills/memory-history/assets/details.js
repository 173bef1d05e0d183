// What is shown for the chosen row.
const SPEAKERS = { person: "You said", agent: "An agent said", tool: "A command printed" };
const MOMENTS = { start: "At the start", prompt: "At a prompt", tool: "At a command or edit", error: "After an error" };
const ITEM_NAMES = {
  lesson: "A lesson that has been erased",
  journal: "An excerpt of a past session",
  commit: "A commit message",
  progress: "Where the work had stopped",
  wiki: "A page of the wiki",
  pack: "A page of the project pack",
};
const MAX_TICKS = 160; // sessions in a repeat's strip; more would be too thin to see

const momentName = (injection) => MOMENTS[injection.moment] ?? injection.moment;
const itemName = (item) => lessons.get(item.lesson)?.title ?? item.text ?? ITEM_NAMES[item.type] ?? item.type;

function heading(badges, title, facts) {
  return element(
    "div.heading",
    element("p.badges", badges.filter(Boolean).map(badge)),
    element("h2", title),
    element("p.muted", facts),
  );
}

function figure(value, note) {
  return element("div", element("p.value", value), element("p.muted", note));
}

function dated(at, ...children) {
  return [element("span.when", day(at)), element("span", children)];
}

function corrections({ id, state, scope, pinned }) {
  const isOwn = scope === "personal" || scope === "project";
  if (state === "archived" || state === "superseded") return command("Bring it back", `restore ${id}`);
  return [
    state === "to review" && isOwn && command("Keep it", `approve ${id}`),
    scope !== "pool" && command("Reword it", `edit ${id}`),
    command(state === "active" ? "Stop recalling it" : "Drop it", `forget ${id}`),
    state === "active" &&
      isOwn && [
        pinned ? command("Unpin it", `pin --off ${id}`) : command("Give it at every start", `pin ${id}`),
        command("Put it in AGENTS.md", `share ${id} --to AGENTS.md`),
      ],
  ];
}

function quote(evidence) {
  const source = [
    dotted(SPEAKERS[evidence.by] ?? evidence.by, day(evidence.at)),
    evidence.session && [" · ", sessionLink(evidence.session)],
  ];
  return element(
    "blockquote",
    element(evidence.by === "tool" ? "p.text.output" : "p.text", evidence.quote),
    element("p.muted", source),
  );
}

function triggers(lesson) {
  const lists = { Before: lesson.commands, Editing: lesson.files, After: lesson.errors, "Only in": lesson.hosts };
  const rows = Object.entries(lists).flatMap(([when, values = []]) => values.map((value) => [when, value]));
  return some(rows, ([when, value]) => [element("span.when", when), element("span.output", value)], 4);
}

function sessionList(keys = []) {
  const found = keys.map((key) => sessions.get(key)).sort((one, other) => other.at.localeCompare(one.at));
  return some(found, (session) => dated(session.at, sessionLink(session.key)));
}

function lessonDetails(lesson) {
  const given = data.injections.filter((injection) => injection.items.some((item) => item.lesson === lesson.key));
  const reason = (injection) => injection.items.find((item) => item.lesson === lesson.key).reason;
  const outcome = (lesson.helped || lesson.failed) && `helped ${lesson.helped ?? 0}, failed ${lesson.failed ?? 0}`;
  const facts = dotted(
    lesson.id,
    projectName(lesson),
    `by ${lesson.actor}`,
    `first ${day(lesson.created)}`,
    `last ${day(lesson.at)}`,
    outcome,
  );
  return [
    heading([lesson.state, lesson.kind, lesson.scope, lesson.pinned && "pinned"], prose(lesson.title), facts),
    lesson.body && element("p.text", prose(lesson.body)),
    lesson.doubt && element("p.notice", `It is not recalled, since ${lesson.doubt}.`),
    repeats.has(lesson.key) &&
      element("p", link("repeats", lesson.key, `It came up in ${plural(lesson.count, "session")}. Has it stopped?`)),
    section(
      "Evidence",
      some(lesson.evidence ?? [], quote, 3) || element("p.muted", "No quote: it was saved directly."),
    ),
    section("Correct it", corrections(lesson)),
    section("What calls it up", triggers(lesson)),
    section(
      `Recalled ${plural(given.length, "time")}`,
      some(given, (injection) =>
        dated(injection.at, link("recalled", injection.key, dotted(momentName(injection), reason(injection)))),
      ),
    ),
  ];
}

/** One tick for each session, oldest first, with a line where the lesson began. */
function strip(repeat, lesson) {
  const met = new Set(lesson.sessions);
  const own = data.sessions.filter((session) => !lesson.project || session.project === lesson.project);
  const shown = own.sort((one, other) => one.started.localeCompare(other.started)).slice(-MAX_TICKS);
  if (shown.length === 0) return null;
  const isAfter = (session) => repeat.learned && session.started > repeat.learned;
  const tick = (session) => {
    const tone = isAfter(session) ? "bad" : "open";
    return withAttributes(element(met.has(session.key) ? `span.met.${tone}` : "span"), {
      title: dotted(day(session.started), session.title),
    });
  };
  const line = repeat.learned && element("span.learned");
  const ticks = element(
    "div.strip",
    shown.filter((session) => !isAfter(session)).map(tick),
    line,
    shown.filter(isAfter).map(tick),
  );
  const label = `It came up in ${shown.filter((session) => met.has(session.key)).length} of the last ${plural(shown.length, "session")}`;
  const key = `One mark a session, tall where it came up.${repeat.learned ? ` The line is the lesson, ${day(repeat.learned)}.` : ""}`;
  return [
    withAttributes(ticks, { role: "img", "aria-label": label }),
    element("p.ends.muted", element("span", day(shown[0].started)), element("span", day(shown.at(-1).started))),
    element("p.muted", key),
  ];
}

function repeatDetails(repeat) {
  const lesson = lessons.get(repeat.key);
  const unlisted = repeat.sessions - (lesson.sessions?.length ?? 0);
  const before = figure(number(repeat.before), lesson.doubt ? "sessions so far" : "sessions before the lesson");
  const after = repeat.since
    ? figure(`${number(repeat.after)} of ${number(repeat.since)}`, "sessions since")
    : figure("–", "no session has run with it yet");
  return [
    heading(
      [repeat.verdict, repeatKind(repeat)],
      prose(lesson.title),
      dotted(lesson.id, projectName(lesson), `last ${day(lesson.at)}`),
    ),
    lesson.body && element("p.text", prose(lesson.body)),
    element("div.card", element("div.figures", before, after), strip(repeat, lesson)),
    section(
      "Next step",
      repeat.next && pasteable(lesson.doubt ? "Make it a lesson" : "It is being ignored", repeat.next),
    ),
    element("p", link("lessons", lesson.key, "See the lesson, its evidence and how to correct it")),
    section(
      "Where it came up",
      sessionList(lesson.sessions),
      unlisted > 0 && element("p.muted", `${plural(unlisted, "more session")} left nothing to show here.`),
    ),
  ];
}

function repeatKind(repeat) {
  return repeat.type === "said" ? "you said it" : "agents hit it";
}

function sessionDetails(session) {
  const taught = data.lessons.filter((lesson) => lesson.sessions?.includes(session.key));
  const given = data.injections.filter((injection) => injection.session === session.key).reverse();
  const facts = dotted(
    session.id,
    projectName(session),
    `${time(session.started)} to ${time(session.at)}`,
    plural(session.prompts, "prompt"),
  );
  const unlisted = session.edited - session.files.length;
  return [
    heading([session.host, session.kind === "subagent" && "subagent"], prose(session.title || session.id), facts),
    section("How it ended", session.closing && element("blockquote", element("p.text", prose(session.closing)))),
    section(
      "Go back to it",
      command("Read it", `show ${session.id}`),
      command("Take it up again", `resume ${session.id}`),
    ),
    section(
      "Lessons that came up",
      some(taught, (lesson) => [element("span.when", lesson.kind), lessonLink(lesson)]),
    ),
    section(
      "What it was given",
      some(given, (injection) => [
        element("span.when", plural(injection.items.length, "item")),
        link("recalled", injection.key, dotted(momentName(injection), time(injection.at))),
      ]),
    ),
    section(
      "Files edited",
      some(session.files, (name) => element("span.output", name)),
      unlisted && element("p.muted", `${number(unlisted)} more are not on this page.`),
    ),
  ];
}

function givenItem(item) {
  const lesson = lessons.get(item.lesson);
  const source =
    item.text && element("p.muted", ITEM_NAMES[item.type], item.session && [": ", sessionLink(item.session)]);
  const id = lesson?.state === "active" ? lesson.id : item.id;
  return element(
    "div.card",
    source,
    element("p.text", lesson ? lessonLink(lesson) : prose(itemName(item))),
    item.reason && element("p.muted", `Why: ${item.reason}`),
    lesson && lesson.state !== "active" && element("p.badges", badge(lesson.state)),
    id && command("Stop recalling it", `forget ${id}`),
  );
}

function injectionDetails(injection) {
  return [
    heading(
      [injection.host],
      `${momentName(injection)}, the agent was given ${plural(injection.items.length, "item")}`,
      dotted(time(injection.at), projectName(injection)),
    ),
    element("p", "In ", sessionLink(injection.session)),
    injection.items.map(givenItem),
  ];
}
