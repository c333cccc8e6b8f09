// Expands the history's data into the figures that charts.js draws. The file holds each commit's subject only once.
"use strict";

{
  const { revisions, charts } = JSON.parse(document.getElementById("history-data").textContent);
  const colours = { slower: "#d55e00", faster: "#009e73", environment: "#8a8a8a" };
  const every = Math.ceil(revisions.length / 5);
  const tickvals = [...revisions.keys()].filter((position) => position % every === 0);
  const ticktext = tickvals.map((position) => revisions[position][0].replace(/^([0-9a-f]{7})[0-9a-f]{5}$/, "$1"));
  const describe = (position) => revisions[position].join(" ");

  const figure = ({ axis, x, y, steps }) => {
    const times = y.filter((value) => value !== null);
    const [low, high] = times.length ? [Math.min(...times), Math.max(...times)] : [0, 1];
    const margin = Math.max((high - low) / 8, high / 200);
    const gaps = x.filter((_, index) => y[index] === null);
    const data = [
      { x, y, mode: "lines+markers", text: x.map(describe), hoverinfo: "y+text", marker: { size: 4, color: "#1a80c4" }, line: { width: 1 } },
      { x: gaps, y: gaps.map(() => low - margin / 2), mode: "markers", text: gaps.map((gap) => `no time at ${describe(gap)}`), hoverinfo: "text", marker: { symbol: "x", color: colours.environment } },
    ];
    const band = (step) => (step.from === step.to ? { x0: step.to - 0.3, x1: step.to + 0.3 } : { x0: step.from, x1: step.to });
    const layout = {
      height: 260,
      showlegend: false,
      xaxis: { tickvals, ticktext, range: [-0.5, revisions.length - 0.5], zeroline: false },
      yaxis: { title: { text: axis }, range: [low - margin, high + margin] },
      shapes: steps.map((step) => ({ type: "rect", ...band(step), yref: "paper", y0: 0, y1: 1, fillcolor: colours[step.kind], opacity: 0.3, line: { width: 1, color: colours[step.kind] }, layer: "below" })),
      annotations: steps.map((step) => ({ x: (step.from + step.to) / 2, yref: "paper", y: 1, yanchor: "bottom", text: step.label, hovertext: step.detail, showarrow: false })),
    };
    return { data, layout };
  };
  document.getElementById("figure-data").textContent = JSON.stringify(charts.map(figure));
}
