// Runs models in onnxruntime-web for sessions.py. Each line of JSON on stdin gets one on stdout.
// The argument is the script of onnxruntime-web to load.
const fs = require("node:fs");
const path = require("node:path");
const readline = require("node:readline");

const ort = require(process.argv[2]);
ort.env.wasm.numThreads = 1;
ort.env.logLevel = "fatal";
// The runtime prints to the console, and stdout is for the answers alone.
console.log = console.info = console.error;

const ARRAYS = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int8: Int8Array,
  uint16: Uint16Array,
  int16: Int16Array,
  uint32: Uint32Array,
  int32: Int32Array,
  uint64: BigUint64Array,
  int64: BigInt64Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};

function decode({ type, dims, data }) {
  if (!(type in ARRAYS)) throw new Error(`onnxruntime-web has no tensors of ${type}`);
  const bytes = Uint8Array.from(Buffer.from(data, "base64"));
  return new ort.Tensor(type, new ARRAYS[type](bytes.buffer), dims);
}

function encode({ type, dims, data }) {
  const bytes = Buffer.from(data.buffer, data.byteOffset, data.byteLength);
  return { type, dims, data: bytes.toString("base64") };
}

let session;

const REQUESTS = {
  version: () => ort.env.versions.web,
  async load({ file, weights }) {
    await session?.release();
    session = undefined;
    const externalData = weights.map((name) => ({
      path: name,
      data: fs.readFileSync(path.join(path.dirname(file), name)),
    }));
    const options = { executionProviders: ["wasm"], externalData, logSeverityLevel: 4 };
    session = await ort.InferenceSession.create(fs.readFileSync(file), options);
  },
  async run({ inputs }) {
    const feeds = Object.entries(inputs).map(([name, tensor]) => [name, decode(tensor)]);
    const outputs = await session.run(Object.fromEntries(feeds));
    return session.outputNames.map((name) => encode(outputs[name]));
  },
};

(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    let reply;
    try {
      reply = { answer: await REQUESTS[request.name](request) };
    } catch (error) {
      // After a trap, or a C++ exception that arrives as a number, the module's memory is unsound.
      const isFatal = error instanceof WebAssembly.RuntimeError || !(error instanceof Error);
      reply = { error: String(error?.message ?? error), isFatal };
    }
    process.stdout.write(JSON.stringify(reply) + "\n");
  }
})();
