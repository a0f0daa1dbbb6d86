// usage: node chat.mjs MODEL PROMPT
import { getLlama, LlamaCompletion } from "node-llama-cpp";

const llama = await getLlama();
const model = await llama.loadModel({ modelPath: process.argv[2] });
const context = await model.createContext({ contextSize: 256 });
const completion = new LlamaCompletion({ contextSequence: context.getSequence() });
console.log(await completion.generateCompletion(model.tokenize(process.argv[3], true), { maxTokens: 7 }));
console.log((await llama.getGpuDeviceNames()).join("\n"));
await llama.dispose();
