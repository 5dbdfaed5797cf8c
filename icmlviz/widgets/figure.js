// Draws the JSON in the feed's `spec`. Titles, notes and legends are HTML, so that they wrap.

const INK = /"iv-ink"/g;
const DASHES = { dash: "6 4", dot: "2 3", dashdot: "7 3 2 3", longdash: "10 4" };
const GLYPHS = {
  circle: "●", square: "■", diamond: "◆", "triangle-up": "▲", "triangle-down": "▼",
  x: "✖", cross: "✚", star: "★", hexagram: "✶", arrow: "▶", "circle-open": "○",
  "diamond-open": "◇", "line-ns-open": "|",
  "hatch/": "▨", "hatch\\": "▧", "hatch-": "▤", hatchx: "▩", "hatch|": "▥", "hatch.": "▦",
};

// For the private parts of other libraries that we lean on.
function needed(part, lack) {
  if (part == null) throw new Error(`this version of ${lack}`);
  return part;
}

function linked(model, name) {
  return model.widget_manager.get_model(model.get(name).replace("IPY_MODEL_", ""));
}

function loadPlotly(model) {
  window.icmlvizPlotly ??= (async () => {
    const bytes = (await linked(model, "library")).get("script");
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    const module = { exports: {} };
    new Function("module", "define", await new Response(stream).text())(module);
    return module.exports;
  })().catch((error) => {
    delete window.icmlvizPlotly;
    throw error;
  });
  return window.icmlvizPlotly;
}

// See `zipped_plotly`. Bars, heatmaps and contours are near the head of the queue.
function setUpTraces(Plotly, { data, own }) {
  const ready = (Plotly.icmlvizReady ??= new Set(["scatter"]));
  while (Plotly.icmlvizWaiting?.length && (own || data.some(({ type }) => !ready.has(type)))) {
    const kind = Plotly.icmlvizWaiting.shift()();
    Plotly.register(kind);
    ready.add(kind.name);
  }
}

function element(tag, className, parent) {
  const made = parent.appendChild(document.createElement(tag));
  made.className = className;
  return made;
}

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const unescape = (text) => text.replace(/&lt;/g, "<").replace(/&gt;/g, ">").replace(/&amp;/g, "&");

function legendEntries({ data, layout }) {
  return [...data, ...(layout.shapes ?? [])].filter((item) => item.showlegend).map((item) => {
    const lined = item.type === "line" || item.mode?.includes("lines");
    const marked = item.mode?.includes("markers") ? item.marker?.symbol ?? "circle"
      : item.meta ?? `hatch${item.marker?.pattern?.shape}`;
    const colour = lined ? item.line?.color : [item.marker?.color ?? item.fillcolor].flat()[0];
    return {
      name: item.name,
      colour: typeof colour === "string" ? colour : "currentColor",
      dash: lined ? DASHES[item.line?.dash] ?? "none" : null,
      glyph: GLYPHS[marked] ?? (lined ? "" : "■"),
    };
  });
}

function drawLegend(slot, entries, redraw) {
  const key = JSON.stringify([entries, [...slot.hidden]]);
  if (slot.legendKey === key) return;
  slot.legendKey = key;
  const focused = [...slot.legend.children].indexOf(document.activeElement);
  slot.legend.replaceChildren();
  for (const { name, colour, dash, glyph } of entries) {
    const button = element("button", "", slot.legend);
    button.setAttribute("aria-pressed", !slot.hidden.has(name));
    button.innerHTML = '<svg width="28" height="14"><line x2="28" y1="7" y2="7" stroke-width="2"/>'
      + '<text x="14" y="11" text-anchor="middle" font-size="12"/></svg>';
    const [line, mark] = button.firstChild.children;
    line.setAttribute("stroke", dash ? colour : "none");
    line.setAttribute("stroke-dasharray", dash ?? "none");
    mark.setAttribute("fill", colour);
    mark.textContent = glyph;
    button.append(unescape(name));
    button.onclick = () => {
      if (!slot.hidden.delete(name)) slot.hidden.add(name);
      redraw();
    };
  }
  slot.legend.children[focused]?.focus();
}

function config(panel, Plotly, save) {
  const tools = panel.layout.scene ? ["tableRotation", "resetCameraLastSave3d"]
    : ["zoom2d", "pan2d", "resetScale2d"];
  const files = [["png", Plotly.Icons.camera], ["svg", Plotly.Icons.disk]].map(([format, icon]) =>
    ({ name: `Download as ${format.toUpperCase()}`, icon, click: () => save(format) }));
  return { displaylogo: false, typesetMath: false, scrollZoom: false, showTips: false,
           modeBarButtons: [[...files, ...tools]] };
}

// Reports a click, but not the end of a drag, in the data's coordinates.
function listenForClicks(plot, report) {
  const { xaxis: axis, scene } = needed(plot._fullLayout, "plotly.js has no _fullLayout");
  for (const part of axis && !scene ? ["_offset", "_length", "p2d"] : [])
    needed(axis[part], `plotly.js has no axis.${part}`);
  let down, hovered;
  plot.on("plotly_hover", ({ points }) => (hovered = points[0]));
  plot.on("plotly_unhover", () => (hovered = undefined));
  plot.addEventListener("pointerdown", (event) => {
    if (event.button || event.target.closest(".modebar")) return;
    down = event;
    const under = hovered;
    document.addEventListener("pointerup", (up) => {
      if (Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY) > 4) return;
      const { xaxis, yaxis, scene } = plot._fullLayout;
      if (scene) return under && report(under.x, under.y);
      const box = plot.getBoundingClientRect();
      const x = up.clientX - box.x - xaxis._offset, y = up.clientY - box.y - yaxis._offset;
      if (x >= 0 && x <= xaxis._length && y >= 0 && y <= yaxis._length)
        report(xaxis.p2d(x), yaxis.p2d(y));
    }, { once: true, capture: true });
  }, true);
}

function makeSlot(parent) {
  const root = element("figure", "iv-panel", parent);
  const [title, legend, plot, note] = ["iv-title", "iv-legend", "iv-plot", "iv-note"].map(
    (name) => element("div", name, root));
  const slot = { root, title, legend, plot, note, hidden: new Set() };
  letSwipesScroll(slot);
  return slot;
}

// plotly hears a finger only after a tap on Zoom, Pan or Rotate, and until the view is reset.
function letSwipesScroll(slot) {
  slot.plot.addEventListener("click", ({ target }) => {
    const tool = target.closest(".modebar-btn");
    if (tool) slot.grabs = /dragmode/.test(tool.dataset.attr);
  }, true);
  for (const type of ["touchstart", "touchmove", "touchend"])
    slot.plot.addEventListener(type, (event) => slot.grabs || event.stopPropagation(),
      { capture: true, passive: true });
}

function drawTable(slot, rows) {
  slot.table?.remove();
  if (!rows) return;
  slot.table = element("div", "iv-table", slot.plot);
  slot.table.tabIndex = 0;
  const table = element("table", "", slot.table);
  rows.forEach((row, i) => {
    const line = element("tr", "", table);
    for (const cell of row) element(i ? "td" : "th", "", line).textContent = cell;
  });
}

function render({ model, el }) {
  el.classList.add("iv-figures");
  const slots = [];
  let Plotly, feed, frame, width, closed, drawnSpec, explorer, filling, fresh = 0;
  const name = model.get("name");

  function drawPanel(panel, slot, first) {
    const key = JSON.stringify([panel, slot.width, [...slot.hidden], fresh, filling]);
    if (slot.key === key) return;
    slot.key = key;
    slot.root.classList.toggle("iv-caption", "caption" in panel);
    setText(slot.title, panel.title ?? "");
    setText(slot.note, panel.caption ?? panel.note);
    drawLegend(slot, panel.data && !panel.own ? legendEntries(panel) : [], schedule);
    if (!panel.data) {
      Plotly.purge(slot.plot);
      slot.listening = false;
    }
    drawTable(slot, panel.table);
    if (!panel.data) return;
    setUpTraces(Plotly, panel);
    for (const item of [...panel.data, ...(panel.layout.shapes ?? [])])
      if (slot.hidden.has(item.legendgroup ?? item.name)) item.visible = false;
    if (!panel.own) panel.layout.showlegend = false;
    if (panel.layout.uirevision) panel.layout.uirevision += ` ${fresh}`;
    panel.layout.width = slot.width || 600;
    slot.plot.setAttribute("aria-label", panel.title);
    if (filling) panel.layout.height = filling;
    const inked = () => JSON.parse(feed.get("spec").replace(INK, '"#222"'))[slots.indexOf(slot)];
    const save = (format) => saveFigure(Plotly, inked(), format);
    slot.config ??= {};  // made once: with new buttons, plotly would redraw everything
    slot.config[!!panel.layout.scene] ??= config(panel, Plotly, save);
    const before = slot.outline;
    slot.outline = panel.own ? undefined : outline(panel);
    const drawn = (slot.outline && moveMarks(slot.plot, panel.data, before, slot.outline))
      || Plotly.react(slot.plot, panel.data, panel.layout, slot.config[!!panel.layout.scene]);
    if (first && model.get("clickable") && !slot.listening) {
      slot.listening = true;
      slot.root.classList.add("iv-clickable");
      listenForClicks(slot.plot, (x, y) => feed.send({ click: [x, y] }));
    }
    return drawn;
  }

  async function draw() {
    frame = undefined;
    if (drawnSpec !== feed.get("spec")) el.querySelector(".iv-share")?.remove();
    drawnSpec = feed.get("spec");
    const ink = JSON.stringify(getComputedStyle(el).color || "#777");
    const panels = JSON.parse(feed.get("spec").replace(INK, ink));
    for (const slot of slots.splice(panels.length)) {
      Plotly.purge(slot.plot);
      slot.root.remove();
    }
    const narrow = (i) => panels[i]?.wide === false;
    let second = false;
    panels.forEach((_, i) => {
      const opensPair = !second && narrow(i) && narrow(i + 1);
      slots[i] ??= makeSlot(el);
      slots[i].root.classList.toggle("iv-wide", !second && !opensPair);
      second = opensPair;
    });
    if (!explorer && (explorer = el.closest(".iv-explorer"))) followLink(explorer, name);
    if (explorer && isAlone(name)) explorer.dataset.alone = "";
    for (const slot of slots) slot.width = slot.root.clientWidth;
    width = el.clientWidth;
    explorer?.addEventListener("click", forgetZoom);
    if (explorer) equipSliders(explorer, (...typed) => feed.send({ typed }));
    const first = panels.findIndex((panel) => panel.data);
    await Promise.all(panels.map((panel, i) => drawPanel(panel, slots[i], i === first)));
    if (explorer && isAlone(name)) {
      const height = heightToFill(explorer, slots);
      if (Math.abs(height - (filling ?? 0)) > 30) schedule();
      if (frame) filling = height;
    }
    el.dispatchEvent(new Event("icmlviz-drawn", { bubbles: true }));
  }

  function forgetZoom({ target }) {
    if (!target.closest(".iv-preset, .iv-reset")) return;
    fresh += 1;
    for (const slot of slots) slot.grabs = false;
    schedule();
  }

  function fail(error) {
    element("div", "iv-card iv-banner", el).textContent = `The figure could not be drawn: ${error}`;
  }

  function schedule() {
    if (Plotly && !closed) frame ??= requestAnimationFrame(() => draw().catch(fail));
  }

  const remember = () => (el.dataset.query = JSON.stringify(feed.get("query")));
  const receive = (message) => (message.download ? download : share)(message, el, name);
  const resized = new ResizeObserver(() => el.clientWidth && el.clientWidth !== width && schedule());
  const rethemed = new MutationObserver(schedule);
  resized.observe(el);
  rethemed.observe(document.body, { attributeFilter: ["data-jp-theme-name"] });
  Promise.all([loadPlotly(model), linked(model, "feed")]).then(async (loaded) => {
    await window.icmlvizTurn?.(el);  // on a dashboard, the opening figure goes first
    if (closed) return;
    [Plotly, feed] = loaded;
    feed.on("change:spec", schedule);
    feed.on("change:query", remember);
    feed.on("msg:custom", receive);
    remember();
    schedule();
  }, fail);

  return () => {
    closed = true;
    feed?.off("change:spec", schedule);
    feed?.off("change:query", remember);
    explorer?.removeEventListener("click", forgetZoom);
    feed?.off("msg:custom", receive);
    cancelAnimationFrame(frame);
    resized.disconnect();
    rethemed.disconnect();
    for (const slot of slots) Plotly.purge(slot.plot);
  };
}

export default { render };
