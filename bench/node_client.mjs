// Run by clients.py, from a folder that has the `openai` package.
import assert from "node:assert";
import OpenAI from "openai";

const client = new OpenAI({ baseURL: process.argv[2], apiKey: "none" });
const [ask, text] = [{ model: "default", temperature: 0 }, "Name one colour."];
const chat = await client.chat.completions
  .stream({ ...ask, messages: [{ role: "user", content: text }], max_completion_tokens: 8 })
  .finalContent();
const response = await client.responses.stream({ ...ask, input: text, max_output_tokens: 8 }).finalResponse();
assert.ok(chat);
assert.equal(response.output[0].content[0].text, chat);
console.log(chat);
