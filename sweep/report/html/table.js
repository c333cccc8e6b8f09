// The table of rows: filter, sort, pages, and a row's samples. A user's text is only ever set as textContent.
"use strict";

{
  const PAGE_SIZE = 50;
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("row-data").textContent);
  const rows = data.rows.map(([cells, status, message, stopReason, sampleCount, samples]) => ({
    cells, status, message, stopReason, sampleCount, samples,
  }));
  const textOf = (cell) => (Array.isArray(cell) ? cell[0] : cell);
  const numeric = data.columns.map((_, column) => rows.some((row) => Array.isArray(row.cells[column])));
  const collator = new Intl.Collator(undefined, { numeric: true });
  const view = { rows, page: 0, column: null, direction: 1 };

  const add = (parent, tag, text = "", className = "") =>
    parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));

  function matcher(word) {
    const [name, ...rest] = word.split("=");
    const column = data.columns.findIndex((title) => title.toLowerCase() === name);
    if (rest.length && column >= 0) {
      const values = rest.join("=").split(",");
      return (row) => values.includes(textOf(row.cells[column]).toLowerCase());
    }
    return (row) => (row.text ??= [...row.cells.map(textOf), row.message].join("\n").toLowerCase()).includes(word);
  }

  function order(first, second) {
    const [a, b] = [first.cells[view.column], second.cells[view.column]];
    if (a === "" || b === "") return (a === "") - (b === ""); // blanks last in both directions
    const bothNumbers = Array.isArray(a) && Array.isArray(b);
    return view.direction * (bothNumbers ? a[1] - b[1] : collator.compare(textOf(a), textOf(b)));
  }

  function select() {
    const matchers = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean).map(matcher);
    view.rows = rows.filter((row) => matchers.every((matches) => matches(row)));
    if (view.column !== null) view.rows.sort(order);
    showPage(0);
  }

  function showPage(page) {
    view.page = page;
    const start = page * PAGE_SIZE;
    const shown = view.rows.slice(start, start + PAGE_SIZE);
    const body = byId("table").tBodies[0];
    body.querySelectorAll(".samples").forEach((chart) => Plotly.purge(chart));
    body.replaceChildren();
    // Other tasks' axes would push the times out of sight.
    const blank = data.columns.map((_, column) => shown.length > 0 && shown.every((row) => row.cells[column] === ""));
    blank.forEach((hidden, column) => (headings.children[column].hidden = hidden));
    for (const row of shown) {
      const line = add(body, "tr");
      line.dataset.status = row.status;
      line.tabIndex = 0;
      row.cells.forEach((cell, column) => {
        add(line, "td", textOf(cell), numeric[column] ? "number" : "").hidden = blank[column];
      });
      line.onclick = () => toggleDetail(line, row);
      line.onkeydown = (event) => event.key === "Enter" && toggleDetail(line, row);
    }
    byId("range").textContent = shown.length
      ? `${start + 1} to ${start + shown.length} of ${view.rows.length}`
      : "No row matches";
    byId("previous").disabled = page === 0;
    byId("next").disabled = start + PAGE_SIZE >= view.rows.length;
  }

  function toggleDetail(line, row) {
    if (line.nextSibling?.className === "detail") {
      line.nextSibling.querySelectorAll(".samples").forEach((chart) => Plotly.purge(chart));
      line.nextSibling.remove();
      return;
    }
    const detail = Object.assign(document.createElement("tr"), { className: "detail" });
    line.after(detail);
    const cell = Object.assign(add(detail, "td"), { colSpan: data.columns.length });
    if (row.message) add(cell, "pre", row.message);
    const part = row.samples.length < row.sampleCount ? ` (${row.samples.length} shown)` : "";
    const stop = row.stopReason ? `. Stopped by: ${row.stopReason}` : "";
    add(cell, "p", `Samples: ${row.sampleCount}${part}${stop}`, "note");
    if (row.samples.length) drawSamples(add(cell, "div", "", "samples"), row.samples);
  }

  function drawSamples(element, samples) {
    const longest = Math.max(...samples);
    const [scale, unit] = [[1, "s"], [1e-3, "ms"], [1e-6, "us"]].find(([size]) => longest >= size) ?? [1e-9, "ns"];
    const trace = { x0: 1, y: samples.map((time) => time / scale), mode: "markers", marker: { color: "#0072b2" } };
    const layout = {
      height: 220,
      xaxis: { title: { text: "sample, in the order taken" } },
      yaxis: { title: { text: `time (${unit})` } },
    };
    drawFigure(element, { data: [trace], layout });
  }

  const headings = add(byId("table").tHead, "tr");
  data.columns.forEach((title, column) => {
    const heading = add(headings, "th", "", numeric[column] ? "number" : "");
    add(heading, "button", title).onclick = () => {
      view.direction = view.column === column ? -view.direction : 1;
      view.column = column;
      for (const other of headings.children) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", view.direction > 0 ? "ascending" : "descending");
      select();
    };
  });
  byId("filter").oninput = select;
  byId("previous").onclick = () => showPage(view.page - 1);
  byId("next").onclick = () => showPage(view.page + 1);
  select();
}
