// Renders the common part of Markdown as nodes. HTML stays text, and no image is loaded.

import { el } from "./dom.js";

// Each span is bounded, so that text full of unclosed marks takes linear time.
const spans = /`([^`\n]{1,500})`|\*\*(\S.{0,500}?)\*\*|(?<![\w*])\*([^\s*][^*\n]{0,500})(?<!\s)\*(?!\w)|\[([^\]\n]{1,300})\]\((https?:\/\/[^\s)]{1,2000})\)/g;
const bullet = /^(\s{0,40})([-*+]|\d{1,9}[.)])\s+/;
const fence = /^\s*(`{3,}|~{3,})/;

/** @param {string} text */
function inline(text) {
  const out = document.createDocumentFragment();
  let at = 0;
  for (const { 0: whole, 1: code, 2: strong, 3: em, 4: label, 5: href, index } of text.matchAll(spans)) {
    out.append(text.slice(at, index));
    at = index + whole.length;
    if (code) out.append(el("code", {}, code));
    else if (strong || em) out.append(el(strong ? "strong" : "em", {}, inline(strong ?? em)));
    else out.append(el("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label));
  }
  out.append(text.slice(at));
  return out;
}

/** @param {string[]} lines */
function table(lines) {
  const node = el("table");
  for (const [i, line] of lines.entries()) {
    if (i === 1) continue;
    const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/, 200);
    node.append(el("tr", {}, ...cells.map((cell) => el(i ? "td" : "th", {}, inline(cell.trim().replaceAll("\\|", "|"))))));
  }
  return el("div", "table", node);
}

/** @param {string[]} lines */
function list(lines) {
  const top = document.createDocumentFragment();
  /** @type {{indent: number, node: HTMLElement}[]} */
  const open = [];
  for (const line of lines) {
    const [mark, { length: indent }, sign] = bullet.exec(line) ?? ["", "", ""];
    if (!mark) {
      open.at(-1)?.node.lastElementChild?.append(inline("\n" + line.trim()));
      continue;
    }
    while (open.length > 1 && indent < open[open.length - 1].indent) open.pop();
    if (indent > (open.at(-1)?.indent ?? -1)) {
      const node = sign.length > 1 ? el("ol", { start: parseInt(sign) }) : el("ul");
      (open.at(-1)?.node.lastElementChild ?? top).append(node);
      open.push({ indent, node });
    }
    open.at(-1)?.node.append(el("li", {}, inline(line.slice(mark.length))));
  }
  return top;
}

/** @param {string} text */
export function markdown(text) {
  const out = document.createDocumentFragment();
  const lines = text.split(/\r?\n/);
  let i = 0;
  /** Takes this line, and those after it that fit. @type {(fits: (line: string) => boolean) => string[]} */
  const take = (fits) => {
    const from = i++;
    while (i < lines.length && fits(lines[i])) i++;
    return lines.slice(from, i);
  };
  while (i < lines.length) {
    const line = lines[i];
    const mark = fence.exec(line)?.[1];
    if (mark) {
      out.append(el("pre", { tabIndex: 0 }, take((l) => !l.trim().startsWith(mark)).slice(1).join("\n")));
      i++;
    } else if (/^(\s*|-{3,}|\*{3,})$/.test(line)) i++;
    else if (/^#{1,6} /.test(line)) out.append(el("h3", {}, inline(lines[i++].replace(/^#+ /, ""))));
    else if (line.includes("|") && /^[\s|:]*-[\s|:-]*$/.test(lines[i + 1] ?? "")) out.append(table(take((l) => l.includes("|"))));
    else if (bullet.test(line)) out.append(list(take((l) => !fence.test(l) && (bullet.test(l) || /^\s+\S/.test(l)))));
    else if (line.startsWith(">")) out.append(el("blockquote", {}, inline(take((l) => l.startsWith(">")).join("\n").replace(/^> ?/gm, ""))));
    else out.append(el("p", {}, inline(take((l) => /^[^#>|]/.test(l) && !bullet.test(l) && !fence.test(l)).join("\n"))));
  }
  return out;
}
