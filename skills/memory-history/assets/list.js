// A list box that draws only the rows in sight, so that ten thousand cost no more than ten.
const SPARE_ROWS = 6; // above and below, so that scrolling shows no gap

class List {
  rows = [];
  place = -1;
  drawn = new Map(); // by place

  constructor(box, onChoose) {
    this.box = box;
    this.onChoose = onChoose;
    this.sheet = withAttributes(element("div"), { role: "presentation" });
    box.append(this.sheet);
    box.addEventListener("scroll", () => this.draw());
    box.addEventListener("keydown", (event) => this.onKey(event));
    new ResizeObserver(() => this.draw()).observe(box);
  }

  get rowHeight() {
    return parseFloat(getComputedStyle(this.box).getPropertyValue("--row"));
  }

  show(rows, line, place) {
    Object.assign(this, { rows, line });
    this.drawn.clear();
    this.sheet.replaceChildren();
    this.sheet.style.height = `calc(var(--row) * ${rows.length})`;
    this.box.hidden = rows.length === 0;
    this.moveTo(place);
  }

  moveTo(place) {
    const { box, rowHeight } = this;
    this.place = place;
    box.scrollTop = Math.min(Math.max(box.scrollTop, (place + 1) * rowHeight - box.clientHeight), place * rowHeight);
    this.draw();
  }

  draw() {
    const { box, rowHeight, drawn } = this;
    const first = Math.max(Math.floor(box.scrollTop / rowHeight) - SPARE_ROWS, 0);
    const end = Math.min(Math.ceil((box.scrollTop + box.clientHeight) / rowHeight) + SPARE_ROWS, this.rows.length);
    for (const [place, option] of drawn) {
      if (place >= first && place < end) continue;
      option.remove();
      drawn.delete(place);
    }
    for (let place = end - 1; place >= first; place--) {
      if (!drawn.has(place))
        drawn.set(place, this.sheet.insertBefore(this.option(place), drawn.get(place + 1) ?? null));
      drawn.get(place).setAttribute("aria-selected", place === this.place);
    }
    box.setAttribute("aria-activedescendant", drawn.get(this.place)?.id ?? "");
  }

  option(place) {
    const line = this.line(this.rows[place]);
    const facts = element("p.facts", element("span.muted", line.facts), line.badge && badge(line.badge));
    const option = element(
      "div.row",
      line.lead && element("b.lead", line.lead),
      element("div", element("p.title", prose(line.title)), facts),
    );
    option.style.top = `calc(var(--row) * ${place})`;
    option.addEventListener("click", () => this.onChoose(place, true));
    return withAttributes(option, {
      id: `row-${place}`,
      role: "option",
      "aria-posinset": place + 1,
      "aria-setsize": this.rows.length,
    });
  }

  onKey(event) {
    const page = Math.floor(this.box.clientHeight / this.rowHeight);
    const steps = {
      ArrowDown: 1,
      j: 1,
      ArrowUp: -1,
      k: -1,
      PageDown: page,
      PageUp: -page,
      End: Infinity,
      Home: -Infinity,
      Enter: 0,
    };
    if (!(event.key in steps) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    this.onChoose(Math.min(Math.max(this.place + steps[event.key], 0), this.rows.length - 1), event.key === "Enter");
  }
}
