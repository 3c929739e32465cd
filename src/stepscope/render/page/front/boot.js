// Starts a page that is one file. It is no module, as the import map must be there before the first of those.

(async () => {
  const root = document.getElementById("app");
  const names = root.dataset.parts.split(" ");
  const element = (name) => document.querySelector(`script[data-part="${name}"]`);

  async function bytes(name) {
    if (document.readyState === "loading" && !element(name)?.nextElementSibling) {
      await new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));
    }
    const binary = atob(element(name).textContent);
    const packed = new Uint8Array(binary.length);
    for (let index = 0; index < packed.length; index++) packed[index] = binary.charCodeAt(index);
    return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
  }

  const imports = {};
  for (const [path, text] of Object.entries(JSON.parse(new TextDecoder().decode(await bytes("modules"))))) {
    imports[`stepscope/${path}`] = `data:text/javascript,${encodeURIComponent(`${text}\n//# sourceURL=${path}`)}`;
  }
  const map = { type: "importmap", textContent: JSON.stringify({ imports }) };
  document.head.append(Object.assign(document.createElement("script"), map));

  const module = (path) => import(`stepscope/${path}`);
  (await module("app.js")).mount(root, { bytes, module, holds: (name) => names.includes(name) });
})();
