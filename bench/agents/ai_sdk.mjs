// Run by libraries.py, from a folder that has the packages. It prints the two answers.
import assert from "node:assert";
import { readFile } from "node:fs/promises";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [baseURL, ...questions] = process.argv.slice(2);
const read_file = tool({
  description: "Reads a file of the project.",
  inputSchema: z.object({ name: z.string() }),
  execute: ({ name }) => readFile(name, "utf8"),
});
const settings = {
  model: createOpenAI({ baseURL, apiKey: "none" }).responses("default"),
  tools: { read_file },
  stopWhen: stepCountIs(3),
  maxRetries: 0,
};

const messages = [{ role: "user", content: questions[0] }];
const first = await generateText({ ...settings, messages });
messages.push(...first.response.messages, { role: "user", content: questions[1] });
const second = streamText({ ...settings, messages });
const answers = [first.text, await second.text];
assert.match(JSON.stringify((await second.request).body), /item_reference/);
console.log(JSON.stringify(answers));
