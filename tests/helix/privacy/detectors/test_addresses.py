import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from marked_text import insert_span_markers, strip_span_markers

from helix.privacy.detectors.addresses import find_addresses

ADDRESSES = [
    "Address: [12 Baker Street, London] is where it goes",
    "[Calle de Alcalá 45, 3º B, 28014 Madrid]",
    "[Atatürk Cad. No: 15 Daire 4, 34710 Kadıköy]",
    "[Flat 302, Shanti Apartments, MG Road, Bengaluru 560001]",
    "Alamat: [Perum Griya Asri Blok C 12, Bekasi]",
    "पता: [45 गांधी मार्ग, जयपुर]",
    "[רחוב הרצל 15]",
    "Ship it to [742 Evergreen Terrace, Springfield, IL 62704] by Friday.",
    "She is at [1600 Pennsylvania Ave NW, Washington, DC 20500-0003]. Call first.",
    "[350 5th Avenue, Suite 3300, New York, NY 10118]",
    "[123 N. Main St., Apt. 4B, St. Louis, MO 63101]",
    "[12 Oak Drive] is the last house.",
    "[1 Infinite Loop, Cupertino, CA 95014]",
    "[Flat 2, 221B Baker Street, London NW1 6XE]",
    "[42 Wallaby Way\r\nSydney NSW 2000\r\nAustralia]\r\n\r\nRegards",
    "[24 Sussex Drive, Ottawa, ON K1M 1M4]\nPhone: later",
    "i live at [48 elm street, apt 3, portland] now",
    "[12 MAIN STREET, DUBLIN]",
    "Wir sind in der [Hauptstraße 5, 10115 Berlin] zu finden.",
    "[Berliner Str. 12a, 80331 München]",
    "[Unter den Linden 77, 10117 Berlin]",
    "[Keizersgracht 123, 1015 CJ Amsterdam]",
    "au [12 rue de Rivoli, 75001 Paris].",
    "[Calle Mayor, 10, 28013 Madrid]",
    "[Via Garibaldi 12, 00153 Roma]",
    "[Rua Augusta 1500, São Paulo, 01304-001]",
    "[ul. Marszałkowska 10/12, 00-590 Warszawa]",
    "[Váci utca 12, Budapest]",
    "[Mannerheimintie 5, 00100 Helsinki]",
    "[14 MG Road, Bengaluru 560001]",
    "[ул. Ленина, д. 5, кв. 12, Москва]",
    "住所は[東京都千代田区丸の内1丁目9番1号]です",
    "[北京市海淀区中关村大街\u200a27\u200a号]",
    "[서울시 강남구 테헤란로 152]",
    "Write to [P.O. Box 4410, Reno, NV 89501].",
    "[Unit 2050 Box 4190\nDPO AP 96278]",
    "Meet at [the corner of Elm Street and Pine Avenue].",
    "Address: [Kalaranna 8]",
    r'{"address": "[9 Elm Road\nLeeds\nLS1 4AP]", "floor": 2}',
    '{"street": "[9 Elm Road]", "id": 7}',
    "> [9 Elm Road]\n> [Leeds]",
]

NOT_ADDRESSES = [
    "Address: [12 Baker Street, London] is where it goes",
    "[Calle de Alcalá 45, 3º B, 28014 Madrid]",
    "[Atatürk Cad. No: 15 Daire 4, 34710 Kadıköy]",
    "[Flat 302, Shanti Apartments, MG Road, Bengaluru 560001]",
    "Alamat: [Perum Griya Asri Blok C 12, Bekasi]",
    "पता: [45 गांधी मार्ग, जयपुर]",
    "[רחוב הרצל 15]",
    "It is a 10 minute drive, then a 2 mile road.",
    "We keep 20 Google Drive folders and 2 Hard Drive images.",
    "Step 3 Test Suite 2 failed on line 42 Error",
    "Bind to address 10.0.0.1 port 8080, via HTTP 2.",
    "The address is Port 8080 on Node 18.",
    "Released 12 March 2024, Version 3, Build 10234",
    "substr 12 and std::vector 3",
    "Ask Katie 2 questions about the 3 way merge.",
    "the top right corner of Header and Footer",
    "Tick box 3 in the form.",
]


@pytest.mark.parametrize("example", ADDRESSES + NOT_ADDRESSES)
def test_find_addresses_returns_expected_spans(example):
    text = strip_span_markers(example)
    assert insert_span_markers(text, find_addresses(text)) == example


ADDRESS_FRAGMENTS = [
    *" ,.\n#-",
    "> ",
    "12",
    "90210",
    "Elm",
    "Street",
    "rue",
    "de",
    "Apt",
    "No",
    "PO Box 1",
    "corner of ",
    " and ",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.sampled_from(ADDRESS_FRAGMENTS + [f"{fragment} " for fragment in ADDRESS_FRAGMENTS]), max_size=30).map(
        "".join
    )
)
def test_spans_are_sorted_and_within_text_bounds(text):
    offsets = [offset for start, end, _ in find_addresses(text) for offset in (start, end - 1)]
    assert offsets == sorted(offsets)
    assert all(0 <= offset < len(text) for offset in offsets)
