// Shows and saves a workspace's files. A model wrote them, so none may become a page of this origin.

import { json, request } from "./api.js";
import { bytes, el, icon } from "./dom.js";

/** @type {Record<string, string | undefined>} */
const pictureTypes = { png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp", svg: "svg+xml" };
const maxPicture = 20e6;

/** @type {(actions: Actions, path: string) => Promise<Response>} */
const get = (actions, path) => request("GET", `${actions.path}/files/${path.split("/").map(encodeURIComponent).join("/")}`);

/** @type {(actions: Actions, path: string) => Promise<void>} */
async function download(actions, path) {
  const href = URL.createObjectURL(new Blob([await (await get(actions, path)).blob()], { type: "application/octet-stream" }));
  el("a", { href, download: path.split("/").pop() }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60e3);
}

/** @type {(actions: Actions, path: string, label: string, size?: number) => HTMLElement} */
const fileButton = (actions, path, label, size) =>
  el("button", { className: "file", title: `Download ${path}`, onclick: () => actions.attempt(() => download(actions, path)) },
    icon("file"), el("span", "grow", label), size !== undefined && el("small", {}, bytes(size)), icon("down"));

/** Shows a picture through a data: URL, which has no origin. @type {(actions: Actions, path: string, into: HTMLElement) => Promise<void>} */
async function preview(actions, path, into) {
  const type = pictureTypes[path.toLowerCase().split(".").pop() ?? ""];
  const response = type && (await get(actions, path).catch(() => undefined)); // the button says why, if it is pressed
  if (!response) return;
  if (Number(response.headers.get("Content-Length")) > maxPicture) return response.body?.cancel();
  const reader = new FileReader();
  reader.addEventListener("load", () => into.prepend(el("img", { className: "picture", alt: path, src: String(reader.result) })));
  reader.readAsDataURL(new Blob([await response.blob()], { type: `image/${type}` }));
}

/** @type {(actions: Actions, paths: string[]) => HTMLElement} */
export function results(actions, paths) {
  const shown = paths.slice(0, 30);
  const pictures = el("div", "pictures");
  for (const path of shown) void preview(actions, path, pictures);
  return el("div", "results", pictures, ...shown.map((path) => fileButton(actions, path, path)),
    paths.length > shown.length && el("small", {}, `and ${paths.length - shown.length} more in the workspace`));
}

/** @type {(actions: Actions, dir: string, into: HTMLElement) => Promise<void>} */
export async function listFolder(actions, dir, into) {
  /** @type {{files: {path: string, dir: boolean, size: number}[], truncated: boolean}} */
  const { files, truncated } = await json("GET", `${actions.path}/files?dir=${encodeURIComponent(dir)}`);
  files.sort((a, b) => Number(b.dir) - Number(a.dir) || a.path.localeCompare(b.path));
  into.replaceChildren(...files.map((file) => {
    const name = file.path.split("/").pop() ?? "";
    if (!file.dir) return el("li", {}, fileButton(actions, file.path, name, file.size));
    const inner = el("ul");
    const folder = el("details", {}, el("summary", "file", icon("folder"), name), inner);
    folder.addEventListener("toggle", () => folder.open && actions.attempt(() => listFolder(actions, file.path, inner)));
    return el("li", {}, folder);
  }));
  if (truncated || files.length === 0) into.append(el("li", "empty", truncated ? "There are more." : "No files"));
}
