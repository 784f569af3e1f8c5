import pytest
from marked_text import insert_span_markers, strip_span_markers

from helix.privacy.detectors.names.accounts import find_path_names


@pytest.mark.parametrize(
    "example",
    [
        "/Users/[Maria.Lopez]/code/shop/main.py",
        'File "/home/[jdoe]/app.py", line 3',
        "cd /home/[mark].",
        "PATH=/usr/bin:/home/[kenji]/.cargo/bin",
        "gcc -I/home/[kenji]/include",
        "file:///Users/[zoë]/notes",
        "/mnt/c/Users/[mlopez]/src",
        "/System/Volumes/Data/Users/[mlopez]/src",
        r"C:\Users\[Maria Lopez]\AppData",
        r"c:\\users\\[mlopez]\\src",
        "C:/Users/[mlopez]/src",
        r"done\n/home/[jdoe]/x",
        r"\/Users\/[jdoe]\/x",
        "/home/[jdoe] is the folder/that we use",
        "~/.claude/projects/-Users-[Maria-Lopez]-code-shop/1.jsonl",
        "-home-[jdoe]-projects-shop",
        "C--Users-[mlopez]-src",
        "/home/runner/work /home/ubuntu/x /home/ec2-user/x /home/user1/x /Users/Shared/x",
        r"C:\Users\Public\x C:\Users\RUNNER~1\x C:\Users\%USERNAME%\x",
        "/home/$USER/x /home/<name>/x /Users/{name}/x",
        "https://example.com/home/pricing src/pages/home/banner.tsx GET /users/42 /Users/42 /home/index.html",
        "the work-from-home-policy and --home-dir",
    ],
)
def test_find_path_names_returns_expected_account_spans(example):
    text = strip_span_markers(example)
    assert insert_span_markers(text, find_path_names(text)) == example
