// The Markdown within one line: code, emphasis and links. It takes time in proportion to the line.

import { element } from "./dom.js";

const MAX_NESTING = 16;
const MAX_LENGTH = 16_384; // a longer line is data rather than prose, and stays as it is
const SAFE_PROTOCOLS = ["http:", "https:", "mailto:"];

const MARK = /\\[!-/:-@[-`{-~]|`+|\*+|_+|~+|!?\[|\]|\bhttps?:\/\/[^\s<>`"*]{1,2000}/g;
const DESTINATION = /\(((?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/y;
const SPACE = /\s/;
const WORD = /[\p{L}\p{N}]/u;

/** Null unless the address is absolute and of a kind that runs nothing. */
function safeLink(address) {
  let url;
  try {
    url = new URL(address);
  } catch {
    return null;
  }
  if (!SAFE_PROTOCOLS.includes(url.protocol)) return null;
  const { href } = url;
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" });
}

/** An address in running text, less the punctuation of its sentence. */
function trimAddress(text) {
  const closers = text.includes("(") ? ".,;:!?'_~]" : ".,;:!?'_~])";
  let end = text.length;
  while (closers.includes(text[end - 1])) end -= 1;
  return text.slice(0, end);
}

/** For the index of each run of backticks, that of the next run of the same length. */
function pairBackticks(text) {
  const pairs = new Map();
  const latest = new Map();
  for (const { 0: run, index } of text.matchAll(/`+/g)) {
    if (latest.has(run.length)) pairs.set(latest.get(run.length), index);
    latest.set(run.length, index);
  }
  return pairs;
}

class InlineParser {
  #text;
  #backticks;
  #position = 0;
  // The line, then each span that has been opened and may yet be closed.
  #spans = [{ mark: "", nodes: document.createDocumentFragment() }];

  constructor(text) {
    this.#text = text;
    this.#backticks = pairBackticks(text);
  }

  parse() {
    for (;;) {
      MARK.lastIndex = this.#position;
      const found = MARK.exec(this.#text);
      this.#add(this.#text.slice(this.#position, found?.index));
      if (!found) break;
      this.#position = MARK.lastIndex;
      this.#read(found[0], found.index);
    }
    this.#abandonAbove(0);
    return this.#spans[0].nodes;
  }

  #read(mark, index) {
    if (mark[0] === "\\") this.#add(mark[1]);
    else if (mark[0] === "`") this.#readCode(mark, index);
    else if (mark[0] === "h") this.#readAddress(mark, index);
    else if (mark.endsWith("[")) this.#open(mark);
    else if (mark === "]") this.#readLinkEnd();
    else this.#readEmphasis(mark, index);
  }

  #readCode(mark, index) {
    const end = this.#backticks.get(index);
    if (end === undefined) return this.#add(mark);
    const code = this.#text.slice(this.#position, end);
    const padded = code.length > 2 && code.startsWith(" ") && code.endsWith(" ");
    this.#add(element("code", {}, padded ? code.slice(1, -1) : code));
    this.#position = end + mark.length;
  }

  #readAddress(mark, index) {
    const inLabel = this.#innermostBracket() > 0;
    const address = trimAddress(inLabel ? mark.split("]")[0] : mark);
    const link = inLabel ? null : safeLink(address);
    link?.append(address);
    this.#add(link ?? address);
    this.#position = index + address.length;
  }

  // An image becomes a link, since fetching it would tell its host what the model chose to.
  #readLinkEnd() {
    const depth = this.#innermostBracket();
    if (depth < 0) return this.#add("]");
    DESTINATION.lastIndex = this.#position;
    const destination = DESTINATION.exec(this.#text);
    const link = destination && safeLink(destination[1]);
    this.#abandonAbove(link ? depth : depth - 1);
    if (!link) return this.#add("]");
    const { mark, nodes } = this.#spans.pop();
    link.append(mark === "![" ? "Image: " : "", nodes.hasChildNodes() ? nodes : link.href);
    this.#add(link);
    this.#position += destination[0].length;
  }

  #readEmphasis(mark, index) {
    const before = this.#text[index - 1] ?? " ";
    const after = this.#text[this.#position] ?? " ";
    const sign = mark[0];
    if (mark.length > 3 || (sign === "~" && mark.length !== 2)) return this.#add(mark);
    const closes = !SPACE.test(before) && !(sign === "_" && WORD.test(after));
    const opens = !SPACE.test(after) && !(sign === "_" && WORD.test(before));
    const rest = closes ? this.#closeEmphasis(mark) : mark;
    if (opens && rest) this.#open(rest);
    else this.#add(rest);
  }

  /** Returns what is left of the mark. */
  #closeEmphasis(mark) {
    const depth = this.#spans.findLastIndex((span) => span.mark[0] === mark[0]);
    if (depth < 0) return mark;
    this.#abandonAbove(depth);
    const span = this.#spans.pop();
    const used = Math.min(span.mark.length, mark.length, 2);
    if (span.mark.length > used) this.#open(span.mark.slice(used));
    this.#add(element(mark[0] === "~" ? "del" : used === 2 ? "strong" : "em", {}, span.nodes));
    return mark.length > used ? this.#closeEmphasis(mark.slice(used)) : "";
  }

  #innermostBracket() {
    return this.#spans.findLastIndex((span) => span.mark.endsWith("["));
  }

  #open(mark) {
    if (this.#spans.length > MAX_NESTING) this.#add(mark);
    else this.#spans.push({ mark, nodes: document.createDocumentFragment() });
  }

  /** Spans that will not be closed go back to being text. */
  #abandonAbove(depth) {
    while (this.#spans.length > depth + 1) {
      const { mark, nodes } = this.#spans.pop();
      this.#add(mark);
      this.#add(nodes);
    }
  }

  #add(node) {
    const { nodes } = this.#spans.at(-1);
    if (typeof node === "string" && nodes.lastChild instanceof Text)
      nodes.lastChild.appendData(node);
    else if (node !== "") nodes.append(node);
  }
}

/** The nodes for one line of Markdown. */
export const renderInline = (text) =>
  text.length > MAX_LENGTH ? text : new InlineParser(text).parse();
