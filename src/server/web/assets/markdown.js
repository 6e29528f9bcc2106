// Markdown that arrives in pieces, built as DOM nodes. HTML in it is text like any other.
//
// A finished line is rendered once and never visited again. The unfinished last line is rendered
// provisionally, and taken back when more of it arrives.

import { copyButton, element } from "./dom.js";
import { renderInline } from "./markdown-inline.js";

const MAX_NESTING = 12;
// Past this length an unfinished line grows as plain text, so that no piece costs more than this.
const MAX_PROVISIONAL = 4096;

const QUOTE = /^ {0,3}> ?/;
const ITEM = /^[ \t]*(?:[-*+]|(\d{1,9})[.)]) /;
const FENCE = /^(`{3,}(?=[^`]*$)|~{3,})\s*(\S{0,40})/;
const HEADING = /^(#{1,6})\s+/;
const RULE = /^(?:-{3,}|\*{3,}|_{3,})$/;
const ALIGNMENT = /^:?-+:?$/;

function indentOf(line) {
  return /^[ \t]*/.exec(line)[0].replaceAll("\t", "    ").length;
}

function dedent(line, columns) {
  let index = 0;
  for (let removed = 0; removed < columns && /[ \t]/.test(line[index] ?? ""); index += 1) {
    removed += line[index] === "\t" ? 4 : 1;
  }
  return line.slice(index);
}

const isRule = (line) => RULE.test(line.replaceAll(" ", ""));

function cellsOf(row) {
  const cells = row.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
  return cells.slice(cells[0] === "" ? 1 : 0, cells.at(-1) === "" ? -1 : undefined);
}

/** The class of each column, if `row` is the rule under the table header `header`. */
function readAlignments(header, row) {
  if (!row.includes("|") || !header.includes("|")) return null;
  const rules = cellsOf(row);
  if (rules.length === 0 || !rules.every((rule) => ALIGNMENT.test(rule))) return null;
  if (rules.length !== cellsOf(header).length) return null;
  return rules.map((rule) => (!rule.endsWith(":") ? "left" : rule[0] === ":" ? "center" : "right"));
}

function tableRow(tag, text, alignments) {
  const row = element("tr");
  for (const [column, cell] of cellsOf(text).entries()) {
    row.append(element(tag, { class: alignments[column] ?? "left" }, renderInline(cell)));
  }
  return row;
}

/** The rest of the line within an open quote or item, or null if the line ends it. */
function continueIn(container, line) {
  if (container.kind === "quote") return QUOTE.test(line) ? line.replace(QUOTE, "") : null;
  // Models often indent by two whatever the width of the marker.
  const inside = line.trim() === "" || indentOf(line) >= container.markerIndent + 2;
  return inside ? dedent(line, container.textIndent) : null;
}

// Each line is a block of its own, so that adding one does not lay out the others again.
const lineOf = (content) => element("span", { class: "line" }, content);

export class MarkdownStream {
  #root;
  #containers = []; // the open quotes and list items, outermost first
  #leaf = null; // the open paragraph, code block or table
  #pending = ""; // the unfinished line
  #undo = null; // while that is on show: how to take it back, step by step
  #lastLine = null; // the element that holds the text of the latest line

  constructor(root) {
    this.#root = root;
  }

  write(text) {
    const [first, ...others] = text.replaceAll("\r", "").split("\n");
    if (others.length === 0 && this.#pending.length > MAX_PROVISIONAL) {
      this.#pending += first;
      this.#lastLine?.append(first);
      return;
    }
    this.#takeBack();
    this.#pending += first;
    for (const line of others) {
      this.#addLine(this.#pending);
      this.#pending = line;
    }
    if (this.#pending !== "") this.#showPending();
  }

  end() {
    this.#takeBack();
    if (this.#pending !== "") this.#addLine(this.#pending);
    this.#pending = "";
  }

  #showPending() {
    const [containers, leaf] = [[...this.#containers], this.#leaf];
    this.#undo = [() => ([this.#containers, this.#leaf] = [containers, leaf])];
    this.#addLine(this.#pending);
  }

  #takeBack() {
    for (const step of this.#undo?.reverse() ?? []) step();
    this.#undo = null;
  }

  #append(parent, node) {
    parent.append(node);
    this.#undo?.push(() => node.remove());
    return node;
  }

  #detach(node) {
    const parent = node.parentNode;
    node.remove();
    this.#undo?.push(() => parent.append(node));
  }

  get #parent() {
    return this.#containers.at(-1)?.node ?? this.#root;
  }

  #addLine(whole) {
    this.#lastLine = null;
    let line = whole;
    for (const [depth, container] of this.#containers.entries()) {
      const rest = continueIn(container, line);
      if (rest === null) {
        this.#containers.length = depth;
        this.#leaf = null;
        break;
      }
      line = rest;
    }
    if (this.#leaf?.kind === "code") this.#addCodeLine(line);
    else this.#addText(this.#openContainers(line));
  }

  /** Returns the rest of the line. */
  #openContainers(line) {
    if (this.#containers.length >= MAX_NESTING || isRule(line)) return line;
    const [marker, number] = QUOTE.exec(line) ?? ITEM.exec(line) ?? [];
    if (marker === undefined) return line;
    this.#leaf = null;
    if (marker.includes(">")) {
      const node = this.#append(this.#parent, element("blockquote"));
      this.#containers.push({ kind: "quote", node });
    } else {
      const node = this.#append(this.#listFor(number), element("li"));
      const markerIndent = indentOf(marker);
      const textIndent = markerIndent + marker.trimStart().length;
      this.#containers.push({ kind: "item", node, markerIndent, textIndent });
    }
    return this.#openContainers(line.slice(marker.length));
  }

  #listFor(number) {
    const list = number === undefined ? element("ul") : element("ol", { start: Number(number) });
    const previous = this.#parent.lastElementChild;
    return previous?.tagName === list.tagName ? previous : this.#append(this.#parent, list);
  }

  #addText(line) {
    const text = line.trim();
    const leaf = this.#leaf;
    this.#leaf = null;
    if (text === "") return;
    const fence = FENCE.exec(text);
    const heading = HEADING.exec(text);
    const alignments = leaf?.kind === "paragraph" && readAlignments(leaf.text, text);
    if (fence) {
      this.#openCode(fence[1], fence[2], indentOf(line));
    } else if (heading) {
      // The page's own headings take the first two levels.
      const tag = `h${Math.min(heading[1].length + 2, 6)}`;
      const content = renderInline(text.slice(heading[0].length));
      this.#lastLine = this.#append(this.#parent, element(tag, {}, content));
    } else if (isRule(text)) {
      this.#append(this.#parent, element("hr"));
    } else if (alignments) {
      this.#openTable(leaf, alignments);
    } else if (leaf?.kind === "table" && text.includes("|")) {
      this.#leaf = leaf;
      this.#lastLine = this.#append(leaf.node, tableRow("td", text, leaf.alignments)).lastChild;
    } else {
      const node =
        leaf?.kind === "paragraph" ? leaf.node : this.#append(this.#parent, element("p"));
      this.#leaf = { kind: "paragraph", node, text };
      this.#lastLine = this.#append(node, lineOf(renderInline(line.trimStart())));
    }
  }

  #openCode(fence, language, indent) {
    const node = element("code");
    const readCode = () => [...node.children].map((line) => `${line.textContent}\n`).join("");
    const copy = copyButton("Copy the code", readCode);
    const caption = element("div", { class: "caption" }, element("span", {}, language), copy);
    const block = element("div", { class: "code" }, caption, element("pre", { tabindex: 0 }, node));
    this.#append(this.#parent, block);
    this.#leaf = { kind: "code", node, fence, indent };
  }

  #addCodeLine(line) {
    const { node, fence, indent } = this.#leaf;
    const text = line.trim();
    const closes = text.startsWith(fence) && text.replaceAll(fence[0], "") === "";
    if (closes && indentOf(line) < indent + 4) {
      this.#leaf = null;
    } else {
      this.#lastLine = this.#append(node, lineOf(dedent(line, indent) || element("br")));
    }
  }

  /** The paragraph's last line turns out to be the header. */
  #openTable(paragraph, alignments) {
    const { firstChild, lastChild } = paragraph.node;
    this.#detach(firstChild === lastChild ? paragraph.node : lastChild);
    const head = element("thead", {}, tableRow("th", paragraph.text, alignments));
    const node = element("tbody");
    const table = element("table", {}, head, node);
    this.#append(this.#parent, element("div", { class: "table", tabindex: 0 }, table));
    this.#leaf = { kind: "table", node, alignments };
  }
}
