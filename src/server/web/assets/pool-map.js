// The map of the cache pool: a cell for each run of pages, in the order of their addresses.

import { byId, element, setText } from "./dom.js";
import { counted, percent, whole } from "./format.js";

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export function showPool({ pages, page_tokens, pages_per_cell, held, idle }) {
  const map = byId("pool");
  if (map.childElementCount !== held.length) {
    map.replaceChildren(...held.map(() => element("span")));
  }
  for (const [index, { style }] of [...map.children].entries()) {
    const size = Math.min(pages_per_cell, pages - index * pages_per_cell);
    style.setProperty("--held", `${(100 * held[index]) / size}%`);
    style.setProperty("--used", `${(100 * (held[index] + idle[index])) / size}%`);
  }
  setText(byId("pool-held"), percent(sum(held) / pages));
  setText(byId("pool-idle"), percent(sum(idle) / pages));
  setText(byId("pool-free"), percent((pages - sum(held) - sum(idle)) / pages));
  const capacity = counted(pages * page_tokens, "token");
  setText(
    byId("pool-size"),
    `Room for ${capacity}, ${whole(pages_per_cell * page_tokens)} to a cell`,
  );
}
