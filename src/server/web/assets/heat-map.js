// The heat map of expert load: one pixel of a canvas for each expert, and a row for each layer.

import { announce, byId, setText } from "./dom.js";
import { counted } from "./format.js";

// Load is measured in even shares of the layer's tokens. The scale is its square root, which puts
// an even share in the middle. The colours are translucent, and so suit both light and dark.
const HOTTEST = 4;
const STOPS = [
  [92, 120, 230, 0],
  [92, 120, 230, 40],
  [92, 120, 230, 125],
  [196, 84, 178, 215],
  [250, 120, 40, 255],
];
const SHADES = Array.from({ length: 65 }, (_, shade) => {
  const place = (shade / 64) * (STOPS.length - 1);
  const [low, high] = [STOPS[Math.floor(place)], STOPS[Math.ceil(place)]];
  return low.map((channel, i) => channel + (high[i] - channel) * (place % 1));
});
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

const shadeOf = (shares) => SHADES[Math.round(64 * Math.sqrt(Math.min(shares / HOTTEST, 1)))];
const clamp = (index, size) => Math.max(0, Math.min(index, size - 1));

function paint(canvas, width, height, colourAt) {
  const image = new ImageData(width, height);
  for (let y = 0; y < height; y += 1) {
    for (let x = 0; x < width; x += 1) image.data.set(colourAt(y, x), 4 * (y * width + x));
  }
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(image, 0, 0);
}

export class HeatMap {
  #load = null; // the latest reading
  #baseline = null; // the counts at "Count from now"
  #rows = []; // for each layer: its number, counts, even share, and the expert in each column
  #cursor = null; // [row, column]

  constructor() {
    paint(byId("heat-scale"), SHADES.length, 1, (_, x) => SHADES[x]);
    byId("sort-experts").addEventListener("change", () => this.#draw());
    byId("reset-experts").addEventListener("click", () => {
      this.#baseline = this.#load.tokens;
      this.#draw();
    });
    const heat = byId("heat");
    for (const type of ["pointermove", "pointerdown"]) {
      heat.addEventListener(type, (event) => this.#follow(event));
    }
    heat.addEventListener("pointerleave", ({ pointerType }) => {
      if (pointerType === "mouse") this.#point(null);
    });
    heat.addEventListener("blur", () => this.#point(null));
    heat.addEventListener("keydown", (event) => this.#step(event));
  }

  /** `load.tokens[row][expert]` counts the tokens that layer `load.layers[row]` has routed. */
  show(load) {
    byId("experts-card").hidden = load.layers.length === 0;
    this.#load = load;
    if (load.layers.length > 0) this.#draw();
  }

  /** The counts that follow are those of another run of the server. */
  restart() {
    this.#baseline = null;
    this.#cursor = null;
  }

  #draw() {
    const sorted = byId("sort-experts").checked;
    this.#rows = this.#load.tokens.map((totals, row) => {
      const counts = totals.map((total, expert) => total - (this.#baseline?.[row][expert] ?? 0));
      const experts = [...counts.keys()];
      if (sorted) experts.sort((a, b) => counts[b] - counts[a]);
      const even = counts.reduce((a, b) => a + b) / counts.length;
      return { layer: this.#load.layers[row], counts, even, experts };
    });
    const canvas = byId("heat-map");
    canvas.style.setProperty("--layers", this.#rows.length);
    paint(canvas, this.#columns, this.#rows.length, (y, x) => shadeOf(this.#cell(y, x).shares));
    this.#point(this.#cursor);
  }

  get #columns() {
    return this.#rows[0].counts.length;
  }

  #cell(row, column) {
    const { layer, counts, even, experts } = this.#rows[row];
    const tokens = counts[experts[column]];
    return { layer, expert: experts[column], tokens, shares: tokens > 0 ? tokens / even : 0 };
  }

  #follow({ clientX, clientY }) {
    const box = byId("heat").getBoundingClientRect();
    this.#point([
      Math.floor(((clientY - box.top) / box.height) * this.#rows.length),
      Math.floor(((clientX - box.left) / box.width) * this.#columns),
    ]);
  }

  #step(event) {
    const move = ARROWS[event.key];
    if (!move) return;
    event.preventDefault();
    const stride = event.shiftKey ? 10 : 1;
    this.#point(this.#cursor?.map((index, axis) => index + stride * move[axis]) ?? [0, 0]);
    announce(byId("heat-reading").textContent);
  }

  #point(place) {
    const marker = byId("heat-cursor");
    marker.hidden = place === null;
    const [rows, columns] = [this.#rows.length, this.#columns];
    this.#cursor = place && [clamp(place[0], rows), clamp(place[1], columns)];
    if (place === null) return setText(byId("heat-reading"), this.#summary());
    const [row, column] = this.#cursor;
    Object.assign(marker.style, {
      top: `${(100 * row) / rows}%`,
      left: `${(100 * column) / columns}%`,
      height: `${100 / rows}%`,
      width: `${100 / columns}%`,
    });
    const { layer, expert, tokens, shares } = this.#cell(row, column);
    const load = `${counted(tokens, "token")}, ${shares.toFixed(1)}× an even share`;
    setText(byId("heat-reading"), `Layer ${layer}, expert ${expert}: ${load}.`);
  }

  #summary() {
    let busiest = this.#cell(0, 0);
    for (const [row, { counts, experts }] of this.#rows.entries()) {
      const cell = this.#cell(row, experts.indexOf(counts.indexOf(Math.max(...counts))));
      if (cell.shares > busiest.shares) busiest = cell;
    }
    const { layer, expert, tokens, shares } = busiest;
    const shape = `${counted(this.#rows.length, "layer")} down, ${this.#columns} experts across.`;
    if (tokens === 0) return `${shape} No tokens yet.`;
    return `${shape} The busiest is expert ${expert} of layer ${layer}, at ${shares.toFixed(1)}×.`;
  }
}
