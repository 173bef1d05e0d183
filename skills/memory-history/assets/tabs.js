// Each tab: its rows, the values that filters choose from, the text that search reads, and how a row is drawn.
const hostsOf = (lesson) => lesson.hosts ?? (lesson.sessions ?? []).map((key) => sessions.get(key).host);
const projectsOf = (row) => (row.project ? [row.project] : Object.keys(data.projects));

function lessonText(lesson) {
  const quotes = (lesson.evidence ?? []).map((evidence) => evidence.quote);
  return [lesson.id, lesson.title, lesson.body, lesson.tags, lesson.commands, lesson.files, lesson.errors, quotes];
}

const TABS = {
  repeats: {
    title: "Repeats",
    about: "What keeps being said or hit",
    noun: "repeat",
    none: "Nothing has been said or hit in two sessions yet.",
    rows: data.repeats.filter((repeat) => lessons.has(repeat.key)),
    kind: (repeat) => [repeatKind(repeat)],
    state: (repeat) => [repeat.verdict],
    host: (repeat) => hostsOf(lessons.get(repeat.key)),
    project: (repeat) => projectsOf(lessons.get(repeat.key)),
    span: (repeat) => [lessons.get(repeat.key).created, repeat.last],
    text: (repeat) => lessonText(lessons.get(repeat.key)),
    line: (repeat) => ({
      lead: `${number(repeat.sessions)}×`,
      title: lessons.get(repeat.key).title,
      facts: dotted(
        repeat.since
          ? `${number(repeat.before)} before, ${number(repeat.after)} of ${number(repeat.since)} since`
          : repeatKind(repeat),
        `last ${day(repeat.last)}`,
      ),
      badge: repeat.verdict,
    }),
    details: repeatDetails,
  },
  lessons: {
    title: "Lessons",
    about: "What was learned, with evidence",
    noun: "lesson",
    none: "No lessons yet. `memory distill --all` reads your past sessions, and `memory remember` saves one.",
    rows: data.lessons,
    kind: (lesson) => [lesson.kind],
    state: (lesson) => [lesson.state],
    host: hostsOf,
    project: projectsOf,
    span: (lesson) => [lesson.created, lesson.at],
    text: lessonText,
    line: (lesson) => ({
      title: lesson.title,
      facts: dotted(
        lesson.kind,
        projectName(lesson) || lesson.scope,
        lesson.count > 1 && plural(lesson.count, "session"),
        day(lesson.at),
      ),
      badge: lesson.state === "active" ? lesson.pinned && "pinned" : lesson.state,
    }),
    details: lessonDetails,
  },
  sessions: {
    title: "Sessions",
    about: "What you worked on, in every agent",
    noun: "session",
    none: "No sessions yet. `memory distill --all` reads those that your agents have kept.",
    rows: data.sessions,
    kind: (session) => [session.kind],
    state: () => [],
    host: (session) => [session.host],
    project: projectsOf,
    span: (session) => [session.started, session.at],
    text: (session) => [session.key, session.title, session.closing, session.files],
    line: (session) => ({
      title: session.title || session.id,
      facts: dotted(
        time(session.at),
        projectName(session),
        session.kind === "subagent" ? "subagent" : plural(session.prompts, "prompt"),
        session.edited && plural(session.edited, "file"),
      ),
      badge: session.host,
    }),
    details: sessionDetails,
  },
  recalled: {
    title: "Recalled",
    about: "What agents were told, and why",
    noun: "recall",
    none: "Nothing has been recalled here yet. Once `memory install` has run, this shows what each new session is told.",
    rows: data.injections,
    leftOff: data.injections_left_off,
    kind: (injection) => [momentName(injection).toLowerCase()],
    state: () => [],
    host: (injection) => [injection.host],
    project: projectsOf,
    span: (injection) => [injection.at, injection.at],
    text: (injection) => [
      injection.session,
      injection.items.map((item) => [lessons.get(item.lesson)?.id, itemName(item), item.reason]),
    ],
    line: (injection) => ({
      title: injection.items.slice(0, 1).map(itemName).join(),
      facts: dotted(
        momentName(injection),
        time(injection.at),
        injection.items.length > 1 && `and ${injection.items.length - 1} more`,
      ),
      badge: injection.host,
    }),
    details: injectionDetails,
  },
};

const searchTexts = new WeakMap();

function hasWords(tab, row, words) {
  if (words.length === 0) return true;
  if (!searchTexts.has(row)) searchTexts.set(row, tab.text(row).flat(Infinity).join("\n").toLowerCase());
  return words.every((word) => searchTexts.get(row).includes(word));
}

/** The rows that have all the words and each chosen value, and whose time overlaps the chosen days. */
function matching(tab, { words, chosen, from, to }) {
  return tab.rows.filter((row) => {
    const [first, last] = tab.span(row);
    const isInPeriod = (!from || last >= from) && (!to || first <= to);
    return isInPeriod && chosen.every(([facet, value]) => tab[facet](row).includes(value)) && hasWords(tab, row, words);
  });
}
