"""Run folders and alerts written to order, and a console to look at them with."""

import json
import subprocess
from contextlib import contextmanager
from html.parser import HTMLParser
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
from samples import COMMAND

from fedsentry.runs.folder import RunFolder
from fedsentry.settings import Settings

CLASSES = ("benign", "flood", "scan")
MARKUP, FORMULA = "<script>alert('\"&')</script>", "=cmd()"


def scores(confusion, classes=CLASSES):
    matrix = np.array(confusion)
    right, true, predicted = matrix.diagonal(), matrix.sum(1), matrix.sum(0)
    f1 = 2 * right / np.maximum(true + predicted, 1)
    columns = {
        "precision": right / np.maximum(predicted, 1),
        "recall": right / np.maximum(true, 1),
        "f1": f1,
        "rows": true,
    }
    return {
        "rows": int(true.sum()),
        "accuracy": right.sum() / true.sum(),
        "weighted_f1": f1 @ true / true.sum(),
        "macro_f1": f1.mean(),
        "false_alarm_rate": 1 - right[0] / true[0],
        "per_class": {
            name: {key: each[n].item() for key, each in columns.items()} for n, name in enumerate(classes)
        },
        "confusion": matrix.tolist(),
    }


class Federation:
    """Writes what a coordinator would. `sites` holds each site's confusion matrix."""

    def __init__(self, path, sites, classes=CLASSES, sharing=(), **facts):
        self.folder, self.sites, self.classes, self.round = RunFolder(path), sites, classes, 0
        self.facts = {
            name: {
                "rows": 10 * int(np.sum(matrix)),
                "classes": dict(zip(classes, (8 * np.sum(matrix, 1)).tolist(), strict=True)),
                "shares_scores": name in sharing,
            }
            for name, matrix in sites.items()
        }
        card = {"classes": list(classes), "benign": [classes[0]]}
        self.folder.start(Settings(rounds=10), {"card": card, "sites": self.facts, **facts})

    def play(self, changes=None, **event):
        self.round += 1
        usage = {
            "seconds": 0.5,
            "cpu_seconds": 0.25,
            "memory_bytes": 3e8,
            "bytes_sent": 1e6,
            "bytes_received": 2e6,
        }
        usual = {"status": "accepted", "flagged": False, "loss_z": 0.1, "distance_z": -0.2, "kurtosis": 3.1}
        usual["resources"] = {"training": usage, "evaluating": usage}
        sites = {name: usual | {"test": scores(matrix, self.classes)} for name, matrix in self.sites.items()}
        for name, change in (changes or {}).items():
            sites[name] = change if change.get("status") == "absent" else sites.get(name, usual) | change
        common = {"event": "round", "round": self.round, "seconds": 1.0, "bytes_up": 5, "bytes_down": 7}
        self.folder.log(common | {"test": self.total, "validation": self.total, "sites": sites} | event)
        return self

    @property
    def total(self):
        return scores(np.sum(list(self.sites.values()), 0), self.classes)

    def phase(self, phase, connected, waiting_for=(), message=""):
        event = {"event": "phase", "phase": phase, "round": self.round + 1, "message": message}
        self.folder.log(event | {"connected": list(connected), "waiting_for": list(waiting_for)})

    def finish(self, **summary):
        sites = {
            name: self.facts[name] | {"test": scores(each, self.classes)} for name, each in self.sites.items()
        }
        self.folder.finish(
            {"stopped": False, "rounds": self.round, "test": self.total, "sites": sites} | summary
        )
        return self.folder.path


def hospitals(*names):
    return {name: [[90 + n, 2, 1], [3, 50, 0], [10 + n, 1, 30]] for n, name in enumerate(names)}


def alert(second, label, score, source="10.0.0.9", reasons=("ports=212 (+0.41)",)):
    metadata = {"class": [label], "score": [str(score)], "count": ["3"], "reasons": list(reasons)}
    record = {
        "timestamp": f"2024-05-01T12:00:{second:02}.000000+0000",
        "event_type": "alert",
        "src_ip": source,
    }
    return json.dumps(record | {"src_port": 4000, "alert": {"signature": label, "metadata": metadata}}) + "\n"


def append(path, text):
    with path.open("a") as file:
        file.write(text)


class Read(HTMLParser):
    """What a reader of the page would find, without a browser."""

    def __init__(self, html):
        super().__init__()
        self.words, self.charts, self.tags, self._tag = [], [], [], None
        self.feed(html)
        self.text = " ".join(" ".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        self._tag = tag
        self.tags.append(tag)
        self.charts += [json.loads(value)["option"] for name, value in attributes if name == "data-chart"]

    def handle_data(self, data):
        if self._tag not in ("script", "style"):
            self.words.append(data)


def ask(port, path, method="GET", **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(
            method, path, headers={name.replace("_", "-"): each for name, each in headers.items()}
        )
        response = connection.getresponse()
        response.body = response.read()
        return response
    finally:
        connection.close()


class Console:
    def __init__(self, link):
        self.link, self.port, self.token = link, urlsplit(link).port, link.partition("token=")[2]
        self.origin = f"http://127.0.0.1:{self.port}"

    def ask(self, path, method="GET", **headers):
        return ask(self.port, path, method, Authorization=f"Bearer {self.token}", **headers)

    def text(self, path):
        return Read(self.ask(path).body.decode()).text


@contextmanager
def console_on(root, port=0, **options):
    command = [*COMMAND, "console", root, "--port", str(port)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            yield Console(process.stdout.readline().strip())
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()
