import re
import shlex
import tomllib
from html import escape
from pathlib import Path
from string import Template

from samples import save_image, write_clip
from serving import get_queued_count, start_server, wait_until

from derain.server.reference import EXAMPLES_PATH


def send_curl_command(server, command):
    method, options, words = "GET", {}, iter(shlex.split(command)[1:])
    for word in words:
        if word == "-X":
            method = next(words)
        elif word == "--data-binary":
            method, options["content"] = "POST", Path(next(words)[1:]).read_bytes()
        elif word == "-F":
            field, filename = next(words).split("=@")
            method, options.setdefault("files", {})[field] = "POST", (filename, Path(filename).read_bytes())
        elif word == "-o":
            next(words)
        else:
            url = word
    return server.request(method, url, **options)


def test_examples_match_the_server():
    save_image("street.jpg"), save_image("mask.png"), write_clip("dashcam.mp4")
    examples = [example for group in tomllib.loads(EXAMPLES_PATH.read_text()).values() for example in group]
    variables = {"URL": ""}
    with start_server("-m", "best", "-m", "fast") as server:
        reference = server.get("/docs").text
        for example in examples:
            assert all(escape(text.strip()) in reference for text in example.values())
            response = send_curl_command(server, Template(example["request"]).substitute(variables))
            if response.status_code == 202:
                variables["ID"] = response.json()["id"]
                assert wait_until(lambda: get_queued_count(server) == 0)
            head, _, body = Template(example["response"]).substitute(variables).strip().partition("\n\n")
            status_line, *headers = head.splitlines()
            assert status_line == f"HTTP/1.1 {response.status_code} {response.reason_phrase}"
            assert set(headers) <= {f"{name}: {value}" for name, value in response.headers.items()}
            if body.startswith("{"):
                assert re.findall(r'"(\w+)":', body) == list(response.json())
            elif body:
                assert set(re.findall(r'"(\w+)":', body)) <= set(response.json()[0])
