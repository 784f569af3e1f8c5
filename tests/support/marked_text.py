"""Annotated detector examples, in which each expected span is enclosed in [brackets]."""


def strip_span_markers(example):
    return example.replace("[", "").replace("]", "")


def insert_span_markers(text, spans):
    for start, end, _ in sorted(spans, reverse=True):
        text = f"{text[:start]}[{text[start:end]}]{text[end:]}"
    return text
