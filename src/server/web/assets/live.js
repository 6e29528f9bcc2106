// The live view: shows the readings that monitor.js takes.

import { byId, setText } from "./dom.js";
import { counted, percent, prefill, rate, whole } from "./format.js";
import { HeatMap } from "./heat-map.js";
import { showPool } from "./pool-map.js";

const WINDOW_SECONDS = 60;
// Readings further apart than this have a time between them in which the view was hidden.
const MAX_GAP_SECONDS = 10;
// Readings closer than this, as after a switch of views, would give a wild rate.
const MIN_GAP_SECONDS = 0.5;

const speedBetween = (earlier, later) =>
  (later.tokens.generated - earlier.tokens.generated) / (later.clock - earlier.clock);

export class LiveView {
  #readings = []; // of the last minute, oldest first
  #heatMap = new HeatMap();

  show(status) {
    const previous = this.#readings.at(-1);
    if (previous && previous.instance !== status.instance) this.#heatMap.restart();
    if (previous?.instance !== status.instance || status.clock - previous.clock > MAX_GAP_SECONDS) {
      this.#readings = [];
    } else if (status.clock - previous.clock < MIN_GAP_SECONDS) {
      this.#readings.pop();
    }
    this.#readings = this.#readings.filter(({ clock }) => clock >= status.clock - WINDOW_SECONDS);
    this.#readings.push(status);

    this.#showSpeed(status);
    this.#showDrafts(status);
    this.#showExpertCache(status);
    setText(byId("running"), whole(status.requests.running));
    setText(byId("waiting"), `${whole(status.requests.waiting)} waiting`);
    setText(byId("prefill"), status.prefill ? prefill(status.prefill) : "");
    showPool(status.pool);
  }

  showExperts(load) {
    this.#heatMap.show(load);
  }

  #showSpeed(now) {
    const samples = this.#readings.slice(1).map((reading, index) => ({
      age: now.clock - reading.clock,
      speed: speedBetween(this.#readings[index], reading),
    }));
    // Over a few readings, since a large model writes only a few tokens in each.
    const from = this.#readings.at(-4) ?? this.#readings[0];
    setText(byId("speed"), from === now ? "–" : rate(speedBetween(from, now)));

    const peak = Math.max(0, ...samples.map(({ speed }) => speed));
    const x = ({ age }) => 100 * (1 - age / WINDOW_SECONDS);
    const line = samples.map((sample) => `${x(sample)},${100 * (1 - sample.speed / (peak || 1))}`);
    const floor = samples.length > 0 ? ["100,100", `${x(samples[0])},100`] : [];
    byId("speed-line").setAttribute("points", line.join(" "));
    byId("speed-area").setAttribute("points", [...line, ...floor].join(" "));
    setText(byId("peak"), peak > 0 ? `peak ${rate(peak)} in the last minute` : "");

    const { generated, prompt, cached } = now.tokens;
    const hits = prompt > 0 ? `, ${percent(cached / prompt)} from the cache` : "";
    setText(byId("totals"), `${whole(generated)} written · ${whole(prompt)} read${hits}`);
  }

  #showDrafts({ drafts }) {
    const before = this.#readings[0].drafts;
    const isRecent = drafts.tokens > before.tokens;
    const tokens = drafts.tokens - (isRecent ? before.tokens : 0);
    const accepted = drafts.accepted - (isRecent ? before.accepted : 0);
    const detail = `of ${counted(tokens, "token")}${isRecent ? ", lately" : " in all"}`;
    setText(byId("acceptance"), tokens > 0 ? percent(accepted / tokens) : "–");
    setText(byId("drafts"), tokens > 0 ? detail : "Nothing drafted yet");
  }

  #showExpertCache({ clock, expert_cache: now }) {
    byId("expert-cache-card").hidden = !now;
    if (!now) return;
    const first = this.#readings.find((reading) => reading.expert_cache);
    const isRecent = now.hits + now.misses > first.expert_cache.hits + first.expert_cache.misses;
    const since = (name) => now[name] - (isRecent ? first.expert_cache[name] : 0);
    const uses = since("hits") + since("misses");
    const megabytes = since("read_bytes") / 1e6;
    setText(byId("expert-hits"), uses > 0 ? percent(since("hits") / uses) : "–");
    setText(
      byId("expert-reads"),
      isRecent
        ? `${whole(megabytes / (clock - first.clock))} MB a second from the disk, lately`
        : `${whole(megabytes)} MB from the disk in all`,
    );
  }
}
