// Ranks sentences by the cosine of their vectors with the query's. ?target=wasm rules out the GPU.
import { Tokenizer } from "./node_modules/@huggingface/tokenizers/dist/tokenizers.min.mjs";

// The model was trained on texts up to this many tokens.
const LONGEST = 256;
// A batch takes memory by the square of its length, so long lists go in parts.
const BATCH = 16;
const $ = (selector) => document.querySelector(selector);

async function chooseTarget() {
  const asked = new URLSearchParams(location.search).get("target");
  const hasGpu = asked !== "wasm" && (await navigator.gpu?.requestAdapter());
  return hasGpu && (await fetch("webgpu.onnx", { method: "HEAD" })).ok ? "webgpu" : "wasm";
}

async function loadEncoder(target) {
  const ort = await import(`./node_modules/onnxruntime-web/dist/ort.${target}.min.mjs`);
  const files = ["tokenizer.json", "tokenizer_config.json"];
  const settings = await Promise.all(files.map(async (file) => (await fetch(file)).json()));
  const tokenizer = new Tokenizer(...settings);
  const options = { executionProviders: [target] };
  const session = await ort.InferenceSession.create(`${target}.onnx`, options);

  return async function encode(texts) {
    // A text that is too long keeps its closing token.
    const cut = (ids) => (ids.length > LONGEST ? [...ids.slice(0, LONGEST - 1), ids.at(-1)] : ids);
    const rows = texts.map((text) => cut(tokenizer.encode(text).ids));
    const length = Math.max(...rows.map((row) => row.length));
    const padded = (rows) => {
      const numbers = rows.flatMap((row) => Array.from({ length }, (_, at) => row[at] ?? 0));
      return new ort.Tensor("int64", BigInt64Array.from(numbers, BigInt), [rows.length, length]);
    };
    const { vectors } = await session.run({
      input_ids: padded(rows),
      attention_mask: padded(rows.map((row) => row.map(() => 1))),
    });
    const width = vectors.dims[1];
    return texts.map((_, row) => vectors.data.slice(row * width, (row + 1) * width));
  };
}

async function rank(encode, query, sentences) {
  const texts = [query, ...sentences];
  const vectors = [];
  for (let start = 0; start < texts.length; start += BATCH) {
    vectors.push(...(await encode(texts.slice(start, start + BATCH))));
  }
  const cosine = (vector) => vector.reduce((sum, x, at) => sum + x * vectors[0][at], 0);
  const scored = sentences.map((text, row) => ({ text, score: cosine(vectors[row + 1]) }));
  return scored.sort((one, other) => other.score - one.score);
}

function listItem({ text, score }) {
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const item = element("li");
  item.append(
    element("data", { value: score, textContent: score.toFixed(2) }),
    element("meter", { value: score }),
    element("span", { textContent: text }),
  );
  return item;
}

try {
  const target = await chooseTarget();
  const encode = await loadEncoder(target);
  $("form").addEventListener("submit", async (event) => {
    event.preventDefault();
    $("button").disabled = true;
    try {
      const sentences = $("#sentences").value.split("\n").filter((line) => line.trim());
      const found = await rank(encode, $("#query").value, sentences);
      $("#results").replaceChildren(...found.map(listItem));
      $("#status").textContent = `Sentences ranked on ${target}: ${found.length}.`;
    } catch (error) {
      $("#status").textContent = `The search failed: ${error}`;
    }
    $("button").disabled = false;
  });
  $("#status").textContent = `Ready, on ${target}.`;
  $("button").disabled = false;
} catch (error) {
  $("#status").textContent = `The model did not load: ${error}`;
}
