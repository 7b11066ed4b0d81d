"""CTranslate2 behind the least HTTP that the benchmark needs: /v1/completions, whole."""

import argparse
import json
import tempfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import ctranslate2

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from backends.system.resources import usable_cores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--host")
    parser.add_argument("--port", type=int)
    parser.add_argument("--precision", choices=["int8", "float32"], default="int8")
    arguments = parser.parse_args()

    checkpoint = open_checkpoint(Source(arguments.model))
    tokenizer = checkpoint.tokenizer.tokenizer
    with tempfile.TemporaryDirectory() as folder:
        converter = ctranslate2.converters.TransformersConverter(str(checkpoint.folder))
        converter.convert(folder, quantization=arguments.precision, force=True)
        translator = ctranslate2.Translator(
            folder, compute_type=arguments.precision, intra_threads=usable_cores()
        )

    class Routes(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.answer({})

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            sources = [encoding.tokens for encoding in tokenizer.encode_batch(body["prompt"])]
            results = translator.translate_batch(
                sources,
                beam_size=body.get("num_beams", 1),
                max_decoding_length=body["max_tokens"],
                return_end_token=True,
            )
            replies = [result.hypotheses[0] for result in results]
            choices = [{"text": tokenizer.decoder.decode(reply)} for reply in replies]
            self.answer(
                {"choices": choices, "usage": {"completion_tokens": sum(map(len, replies))}}
            )

        def answer(self, content: object) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    HTTPServer((arguments.host, arguments.port), Routes).serve_forever()


if __name__ == "__main__":
    main()
