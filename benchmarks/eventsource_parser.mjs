// Times eventsource-parser on the frames in a JSON file, and prints the seconds per frame.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const [packages, file] = process.argv.slice(2);
const { createParser } = createRequire(`${packages}/`)("eventsource-parser");
const chunks = JSON.parse(readFileSync(file, "utf8")).map((frame) => Buffer.from(frame));

function run() {
  let events = 0;
  const decoder = new TextDecoder();
  const parser = createParser({ onEvent: () => events++ });
  for (const chunk of chunks) parser.feed(decoder.decode(chunk, { stream: true }));
  if (events !== chunks.length) throw new Error(`${events} events in ${chunks.length} frames`);
}

const samples = [];
for (let round = 0; round < 200; round++) {
  const start = process.hrtime.bigint();
  run();
  samples.push(Number(process.hrtime.bigint() - start) / 1e9 / chunks.length);
}
// The first half warms up the JIT.
console.log(samples.slice(100).sort((a, b) => a - b)[50]);
