// Filters, sorts and pages the table of rows, and shows a row's details.
// A user's text is only ever set as textContent.
"use strict";

{
  const PAGE_SIZE = 50;
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("row-data").textContent);
  const rows = data.rows.map(([cells, status, message, printed, command, sampleCount, samples]) => ({
    cells, status, message, printed, command, sampleCount, samples,
  }));
  // A cell is text, or text and its number. A constant column holds its one cell itself.
  const columns = data.columns.map((column, index) => {
    const cell = (row) => column.constant ?? row.cells[index];
    const text = (row) => (Array.isArray(cell(row)) ? cell(row)[0] : cell(row));
    const number = (row) => (Array.isArray(cell(row)) ? cell(row)[1] : undefined);
    return { ...column, text, number, className: rows.some((row) => number(row) !== undefined) ? "number" : "" };
  });
  const shownColumns = columns.filter((column) => column.shown);
  const collator = new Intl.Collator(undefined, { numeric: true });
  const view = { rows, page: 0, column: null, direction: 1 };
  const body = byId("table").tBodies[0];

  const add = (parent, tag, text = "", className = "") =>
    parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));

  // Parses a number as the command line does: 4096, 1e6, 1_000_000, 2**20, 0x100, 1M, 64KiB.
  function readNumber(word) {
    const [, digits, power, prefix, binary] = word.match(/^(.+?)(?:(?:\*\*|\^)(-?\d+)|(?:([kmgt])(i)?)?b?)$/) ?? [];
    const scale = prefix ? (binary ? 1024 : 1000) ** ("kmgt".indexOf(prefix) + 1) : 1;
    return Number((Number(digits?.replaceAll("_", "")) ** (power ?? 1) * scale).toPrecision(12));
  }

  // Searches hidden columns only if no visible one matches: "cuda" should find impl=cuda, not every device.
  function wordMatcher(word) {
    const join = (row, among) => [...among.map((column) => column.text(row)), row.message, row.printed].join("\n").toLowerCase();
    const inVisible = (row) => (row.shownText ??= join(row, shownColumns)).includes(word);
    return rows.some(inVisible) ? inVisible : (row) => (row.wholeText ??= join(row, columns)).includes(word);
  }

  // Returns a predicate on rows for one filter term, which is a word or column=value.
  function matcher(term) {
    const [name, ...rest] = term.split("=");
    const named = (titles) => titles.some((title) => title.toLowerCase() === name);
    const column = columns.find((one) => named([one.title])) ?? columns.find((one) => named(one.names));
    if (!rest.length || !column) return wordMatcher(term);
    const whole = rest.join("=");
    const words = [whole, ...whole.split(",")];
    const texts = new Set([...words, ...words.map((word) => ({ true: "yes", false: "no" })[word])]);
    const numbers = new Set(words.map(readNumber));
    return (row) => {
      const text = column.text(row).toLowerCase();
      return numbers.has(column.number(row)) || (column.list ? text.split(", ") : [text]).some((one) => texts.has(one));
    };
  }

  function compareRows(first, second) {
    const [a, b] = [first, second].map(view.column.text);
    if (a === "" || b === "") return (a === "") - (b === ""); // blanks last in both directions
    const difference = view.column.number(first) - view.column.number(second);
    return view.direction * (Number.isNaN(difference) ? collator.compare(a, b) : difference);
  }

  function applyFilter() {
    const terms = byId("filter").value.toLowerCase().match(/(?:"[^"]*"?|[^\s"])+/g) ?? [];
    const matchers = terms.map((term) => matcher(term.replaceAll('"', "")));
    view.rows = rows.filter((row) => matchers.every((matches) => matches(row)));
    if (view.column) view.rows.sort(compareRows);
    showPage(0);
  }

  function showPage(page) {
    view.page = page;
    const start = page * PAGE_SIZE;
    const shown = view.rows.slice(start, start + PAGE_SIZE);
    body.querySelectorAll(".samples").forEach((chart) => Plotly.purge(chart));
    body.replaceChildren();
    // Other tasks' axes would push the times out of sight.
    for (const column of shownColumns) {
      column.heading.hidden = shown.length > 0 && shown.every((row) => column.text(row) === "");
    }
    const lines = shown.map((row, index) => {
      const line = add(body, "tr");
      line.dataset.status = row.status;
      line.tabIndex = index ? -1 : 0; // the whole table is a single tab stop
      line.ariaExpanded = false;
      for (const column of shownColumns) add(line, "td", column.text(row), column.className).hidden = column.heading.hidden;
      line.addEventListener("focus", () => lines.forEach((other) => (other.tabIndex = other === line ? 0 : -1)));
      line.addEventListener("click", () => toggleDetail(line, row));
      line.addEventListener("keydown", (event) => {
        const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
        if (step) lines[index + step]?.focus();
        else if (event.key === "Enter" || event.key === " ") toggleDetail(line, row);
        else return;
        event.preventDefault();
      });
      return line;
    });
    byId("range").textContent = shown.length
      ? `${start + 1} to ${start + shown.length} of ${view.rows.length}`
      : "No row matches";
    byId("previous").disabled = page === 0;
    byId("next").disabled = start + PAGE_SIZE >= view.rows.length;
  }

  function toggleDetail(line, row) {
    line.ariaExpanded = line.ariaExpanded !== "true";
    if (line.ariaExpanded === "false") {
      line.nextSibling.querySelectorAll(".samples").forEach((chart) => Plotly.purge(chart));
      line.nextSibling.remove();
      return;
    }
    const detail = Object.assign(document.createElement("tr"), { className: "detail" });
    line.after(detail);
    const box = add(Object.assign(add(detail, "td"), { colSpan: shownColumns.length }), "div");
    if (row.message) add(box, "pre", row.message);
    if (row.printed) {
      add(box, "strong", "printed");
      add(box, "pre", row.printed, "printed");
    }
    if (row.samples.length) drawSamples(add(box, "div", "", "samples"), row);
    if (row.command) add(box, "pre", row.command, "command");
    const facts = add(box, "dl", "", "facts");
    for (const column of columns.filter((one) => !one.shown && one.text(row))) {
      const fact = add(facts, "div");
      add(fact, "dt", column.title);
      add(fact, "dd", column.text(row));
    }
    // Show the whole box if the window is tall enough, and otherwise its top.
    box.scrollIntoView({ block: "nearest", inline: "nearest" });
    box.firstChild.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  function drawSamples(element, row) {
    const longest = Math.max(...row.samples);
    const [scale, unit] = [[1, "s"], [1e-3, "ms"], [1e-6, "us"]].find(([size]) => longest >= size) ?? [1e-9, "ns"];
    const trace = { x0: 1, y: row.samples.map((time) => time / scale), mode: "markers", marker: { color: "#1a80c4" } };
    const part = row.samples.length < row.sampleCount ? `${row.samples.length} of ` : "";
    const layout = {
      height: 220,
      xaxis: { title: { text: `${part}${row.sampleCount} samples, in the order taken` } },
      yaxis: { title: { text: `time (${unit})` } },
    };
    const labels = shownColumns.slice(0, shownColumns.findIndex((column) => column.names[0] === "status"));
    const point = labels.filter((column) => column.text(row)).map((column) => `${column.title}=${column.text(row)}`);
    drawFigure(element, { data: [trace], layout }, "Samples", point.join(" "));
  }

  const headings = add(byId("table").tHead, "tr");
  for (const column of shownColumns) {
    column.heading = add(headings, "th", "", column.className);
    add(column.heading, "button", column.title).onclick = () => {
      view.direction = view.column === column ? -view.direction : 1;
      view.column = column;
      for (const other of headings.children) other.removeAttribute("aria-sort");
      column.heading.setAttribute("aria-sort", view.direction > 0 ? "ascending" : "descending");
      applyFilter();
    };
  }
  byId("filter").oninput = applyFilter;
  byId("previous").onclick = () => showPage(view.page - 1);
  byId("next").onclick = () => showPage(view.page + 1);
  applyFilter();
}
