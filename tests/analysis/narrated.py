"""Narrations written for these tests, with the class that each was written for, and a chat server to ask."""

import csv
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NARRATIONS = {
    "Object Transfer": [
        *("picks up a green mug", "puts the hammer on the bench", "hands the remote to a child"),
        *("lifts a crate off the floor", "drops a peg into the bucket", "places the lid on a shelf"),
        *("takes a fork from the tray", "carries a pot to the sink"),
    ],
    "Task Operation": [
        *("sands a plank", "stirs the soup with a ladle", "drills a hole in the wall", "scrubs a frying pan"),
        *("types on a laptop", "peels a potato", "paints the fence", "unscrews a wheel nut"),
    ],
    "Stationary": [
        *("waits by the kettle", "sits on a stool", "stands in the hallway", "rests on the bed"),
        *("chats with a neighbour", "watches television", "pauses for a moment", "leans against the wall"),
    ],
    "Locomotion": [
        *("walks towards the garage", "goes down the steps", "jogs along the path", "crosses the street"),
        *("enters the kitchen", "walks around the garden", "climbs a ladder", "strolls through the park"),
    ],
    "Search": [
        *("looks for a pencil", "searches the toolbox", "looks around the shed", "scans the fridge for milk"),
        *("rummages in a bag", "glances around the shop", "hunts for a missing sock", "looks for the light switch"),
    ],
}
CLASS_OF = {text: label for label, texts in NARRATIONS.items() for text in texts}


def write_table(path, rows, **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_narrations(path, texts, proposed=None):
    """One every 3 s, in the videos v0 to v3. With `proposed`, the file stands for a model's proposals."""
    rows = [
        {"video_uid": f"v{number % 4}", "timestamp_sec": 1.5 + 3 * (number // 4), "narration_text": text}
        for number, text in enumerate(texts)
    ]
    if proposed:
        rows = [row | {"proposed_action": label} for row, label in zip(rows, proposed, strict=True)]
    return write_table(path, rows)


def completion(content):
    return 200, {}, {"choices": [{"message": {"role": "assistant", "content": content}}]}


def narration_in(request):
    return json.loads(request["messages"][-1]["content"].splitlines()[-1].removeprefix("Narration: "))


def knowing(request):
    label = next((label for text, label in CLASS_OF.items() if text in narration_in(request)), "Stationary")
    return completion(json.dumps({"reasoning": "It fits the definition.", "action": label}))


@contextmanager
def chat_server(reply=knowing):
    """Yields a server with `url` and `requests`. `reply(request)` gives the status, the headers and the body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(request | {"path": self.path, "authorization": self.headers["Authorization"]})
            status, headers, body = server.reply(request)
            content = json.dumps(body).encode()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests, server.reply = f"http://127.0.0.1:{server.server_port}/v1", [], reply
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
