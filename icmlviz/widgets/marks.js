// Where only the marks of a plot have moved, draw those alone. Plotly.react would rebuild the axes
// too, which is most of its time. This leans on plotly's private parts, so in any doubt it declines.

const MARKS = { scatter: ["x", "y", "text"], heatmap: ["x", "y", "z"] };

// A panel as text: the marks of each trace, and all the rest.
function outline({ data, layout }) {
  const parts = data.map((trace) => {
    const rest = { ...trace }, marks = {};
    for (const key of MARKS[trace.type] ?? []) {
      if (key === "text" ? !Array.isArray(trace.text) : trace[key]?.dtype !== "f8") continue;
      marks[key] = trace[key];
      // plotly chooses a mode, where none is given, by the number of points.
      rest[key] = trace.mode || trace.z ? "marks" : trace[key].shape ?? trace[key].length;
    }
    return { rest, marks: JSON.stringify(marks) };
  });
  return { rest: JSON.stringify([parts.map((p) => p.rest), layout]), marks: parts.map((p) => p.marks) };
}

function unpack({ bdata, shape }) {
  const text = atob(bdata), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const values = new Float64Array(bytes.buffer), [rows, columns] = shape.split(",").map(Number);
  if (!columns) return values;
  return Array.from({ length: rows }, (_, i) => values.subarray(i * columns, (i + 1) * columns));
}

// The points of a trace that an axis has to stretch for, if it fits itself to the data.
function atEnds(axis, trace) {
  if (!axis.autorange) return [];
  const { min, max } = trace._extremes[axis._id];
  const tied = axis.scaleanchor || axis._anchorAxis?.scaleanchor;
  return [...min, ...max].filter(({ val, pad, extrapad }) => {
    const room = Math.min(axis.l2p(val), axis._length - axis.l2p(val));
    return tied || !(room > pad + (extrapad ? 0.05 * axis._length : 0) + 1);
  });
}

// Whether it has brought the plot from the outline `before` to `data`, whose outline is `after`.
function moveMarks(plot, data, before, after) {
  const subplot = plot._fullLayout?._plots?.xy;
  if (before?.rest !== after.rest || !subplot?.plot || plot._dragging) return false;
  const axes = [subplot.xaxis, subplot.yaxis];
  const moved = plot._fullData.filter(({ index }) => before.marks[index] !== after.marks[index]);
  const simple = (trace) => trace.visible === true && trace.xaxis + trace.yaxis === "xy"
    && !trace.stackgroup && !trace.zauto && trace._extremes && trace._module?.calc;
  if (!moved.every(simple) || axes.some(({ type }) => type !== "linear" && type !== "log")) return false;
  if (Object.keys(plot._fullLayout._plots).length > 1) return false;

  const reach = () => JSON.stringify(axes.map((axis) => moved.map((trace) => atEnds(axis, trace))));
  const reached = reach();
  for (const trace of moved) {
    for (const [key, values] of Object.entries(JSON.parse(after.marks[trace.index])))
      trace[key] = key === "text" ? values : unpack(values);
    if (trace._length) trace._length = Math.min(trace.x?.length ?? Infinity, trace.y?.length ?? Infinity);
    const points = (plot.calcdata[trace.index] = trace._module.calc(plot, trace));
    Object.assign(points[0], { t: points[0].t ?? {}, trace });
  }
  if (reach() !== reached) return false;  // an axis that fits the data has to change

  plot.data = data;
  for (const kind of new Set(moved.map((trace) => trace._module))) {
    const all = plot._fullData.filter((trace) => trace._module === kind && trace.visible === true);
    // Bands and spaced markers depend on other traces. And plotly would close up any gap among those
    // that it is given, which changes what lies on top.
    const whole = kind.name === "heatmap" || all.some(({ fill }) => fill.startsWith("tonext"));
    const due = all.map((trace) => whole || moved.includes(trace) || trace.marker?.maxdisplayed > 0);
    const drawn = all.slice(due.indexOf(true), due.lastIndexOf(true) + 1);
    kind.plot(plot, subplot, drawn.map(({ index }) => plot.calcdata[index]),
      subplot.plot.select(`.${kind.name}layer`), { duration: 0 });
    if (kind.name === "heatmap") kind.style(plot);
  }
  return true;
}

