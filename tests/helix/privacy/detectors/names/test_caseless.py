import json
from urllib.parse import quote

import pytest
from marked_text import insert_span_markers, strip_span_markers

from helix import Redactor

EXAMPLES = [
    "my name is [王小明]",
    "Author: [김민준]",
    "Signed-off-by: [נועה לוי]",
    "[فاطمة الزهراء] <[f@example.ma]>",
    "reviewers: [अमित], [सुनीता]",
    'git config user.name "[วิชัย สุขใจ]"',
    "<surname>[ბერიძე]</surname>",
    '{"name": "[张三]"}',
    "Copyright (c) 2020 [中村翔]",
    "I paired with [周杰] on this, and [小林] said it works",
    "thanks [אבי]!",
    "负责人：[孙丽]，请告诉[孙丽]截止日期",
    "我叫[李娜]是后端工程师",
    "私の名前は[高橋健太]です",
    "제 이름은 [박서연]입니다",
    "اسمي [خالد] وأعمل مهندسا",
    "मेरा नाम [प्रिया वर्मा] है",
    "श्री [रमेश गुप्ता] ने फ़ाइल भेजी",
    "ผมชื่อ[สมชาย]ครับ",
    "мене звати [Соломія]",
    "Автор: [Айгерим Тулегенова]",
    '"first_name": "الاسم الأول"',
    '"surname": "Фамилия"',
    "name: 用户管理",
    "author: 未知",
    "作者：请填写",
    "[山田太郎] (person)\n- likes rice",
    "[Bekzat_Nurlanov] (person)",
    "default_user (person)",
    "联系人：[吴敏] 电话待定",
    "作者：官方团队",
    "hello 世界",
    "Thanks, ありがとう",
    "ask 为什么 in the prompt",
    "파일 이름: 설정",
    "我叫了一辆车",
    "फ़ाइल का नाम बदलें",
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_cued_names_are_detected_in_any_script(example):
    text = strip_span_markers(example)
    assert insert_span_markers(text, Redactor().scan(text)) == example


@pytest.mark.parametrize("name", ["José García", "Олександр Шевчук", "山田太郎"])
@pytest.mark.parametrize(
    "escape",
    [
        lambda name: json.dumps(name)[1:-1],
        lambda name: json.dumps(json.dumps(name)[1:-1])[1:-1],
        lambda name: name.encode("ascii", "xmlcharrefreplace").decode(),
        quote,
    ],
)
def test_names_with_escaped_letters_are_detected(name, escape):
    text = f"Author: {escape(name)}, 2024"
    assert insert_span_markers(text, Redactor().scan(text)) == f"Author: [{escape(name)}], 2024"
