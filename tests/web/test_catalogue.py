"""The message catalogue has exactly the messages that the pages and alarms use."""

import json
import re
from pathlib import Path
from typing import get_args

from tapcast import locales
from tapcast.schema.alarms import AlarmCondition
from tapcast.schema.batch import RejectionCode
from tapcast.schema.reasons import REASONS, Reason, build_reason
from tapcast.sensor.alarms.messages import TEMPLATES, describe_condition
from tapcast.web.assets import STATIC

CHINESE = locales.load_catalogue("zh")


def read_sources(pattern):
    return "".join(path.read_text(encoding="utf-8") for path in STATIC.parent.glob(pattern))


def list_messages():
    return {
        *re.findall(r'\bt\(\s*"([^"]+)"', read_sources("static/js/**/*.js")),
        *re.findall(r"data-translate[^>]*>([^<]+)<", read_sources("templates/*.html")),
        *(definition.label for definition in REASONS.values()),
        *TEMPLATES.values(),
    }


def test_every_message_has_a_translation():
    assert list_messages() - set(CHINESE) == set()


def test_no_translation_is_unused():
    assert set(CHINESE) - list_messages() == set()


def test_every_translation_has_the_placeholders_of_its_message():
    for english, chinese in CHINESE.items():
        assert set(re.findall(r"{\w+}", english)) == set(re.findall(r"{\w+}", chinese))


def test_no_message_is_translated_twice():
    content = Path(locales.__file__).with_name("zh.json").read_bytes()
    assert len(json.loads(content, object_pairs_hook=list)) == len(CHINESE)


def test_every_rejection_code_has_a_label():
    codes = re.findall(r"^  (\w+): t\(", read_sources("static/js/code-labels.js"), re.MULTILINE)
    assert set(codes) == set(get_args(RejectionCode))


def test_a_chinese_alarm_uses_the_reason_labels_of_the_pages():
    reasons = [
        build_reason("bad_input", input="coal"),
        build_reason("no_inputs"),
        Reason("code_of_another_release", "ignored"),
    ]
    message = describe_condition(AlarmCondition("bad", reasons=reasons), None, "zh")
    assert f"：coal {CHINESE['Bad quality']}；{CHINESE['No usable input']}。" in message
