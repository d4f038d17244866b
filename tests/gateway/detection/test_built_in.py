"""The built-in kinds. In each example, «kind value» marks exactly what must be found."""

import re
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from benchmarks.detection import corpus, values
from pawl.gateway.masking.detection.detector import Detector
from pawl.workspace.sections.masking import Masking
from tests.gateway.detection.marks import marked, unmarked

find = Detector(Masking(), Path()).find
KEY = "-----BEGIN RSA PRIVATE KEY-----\nMIIEowIBAAKCAQEAexampleexample\nAbCd=="

EXAMPLES = rf"""
请发到«email ops@corp.test»谢谢
Write to «email O'Brien+x@mail.corp.co.uk». Or '«email a@b.cn»', <«email c@d.io»>...«email e@f.org».Thanks
mailto:«email a@corp.test»?cc=«email b%40corp.test»&x=1 «email ｌｉ＠ｃｏｒｐ．ｃｏｍ»，«email 123456@qq。com»。好
«email josé@correo.es» and «email li.wei @ corp.test»
logo@2x.png react@18.2.0 git@github.com:a/b.git @anna, 3 @ 4.50, we met @ acme.com
打«phone 13800138000»或«phone 138 0013 8000»、«phone １３９－００１３－９０００»，«phone 138.0013.8000»。
«phone +86 138 0013 8000» «phone 008613800138000» «phone 8613800138000» «phone (+86)13800138000»
«phone 13800138000» «phone 13900139000»,«phone 13700137000»/«phone 13600136000»
(«phone 13800138000») 1.«phone 13900139000» 销售-«phone 13700137000» vx«phone 13600136000» «phone 13500135000».0
«phone 010-12345678»转801 «phone （021）6234 5678» «phone 0755-8123456» «phone +86 10 6234 5678» «phone 02162345678»
«phone +44 (0)20 7946 0958» 2026-03-01, «phone 0044 20 7946 0958» 24 hours, tel:«phone +1-415-555-2671»
«phone +49 30 901820» 2026-03-01 «phone +33 6 12 34 56 78» «phone +852 2123 4567»«phone +85221234568»
«phone (415) 555-2671» «phone 415.555.2671» «phone 1-800-555-0199» «phone 555-123-4567x12» «phone 415 555 2671»
Phones: «phone 4155552671», «phone 4155552672» 电话：«phone 62345678» Tel. «phone 020 7946 0958»
Telefon: «phone 0171 2345678», Tél. : «phone 01 23 45 67 89», teléfono «phone 612 345 678»
Handy «phone 0171/2345678»
Try «phone 0171 2345678» or «phone (02) 9876 5432».
Call me tomorrow on «phone 612 34 567», «phone 612 34 568» (home)
Call me from 2020-2024, call the bank on 1 000 000, 0800 1200, part 0171 2345678, at 09 30 15
sizes 08 10 12 14 16 18 20
电话«phone 一三八零零一三八零零零»，«email li at example dot com» or «email li.wei[at]corp.test».
Look at the dot com era
My card number is «card 501812345673». card: «card 4111 1111 1111 1112»
Kreditkarte «card 6759 1234 5678». Also 501812345673
IBAN: «iban DE88370400440532013000»
订单问题请联系«phone 13800138000» For my order call «phone 13900139000»
{{"a":"x\n«phone 13800138000»\t«email a@b.cn»","b":"\u7535\u8bdd«phone 13900139000»"}} ?to=«phone %2B8613800138000»
订单号13800138000 order #4111111111111111 invoice no. 415-555-2671 ¥13800138000 13800138000元 13800138000.25
call 2026-03-01, call 10.20.30.40, phone on 01/03/2026, call00001, run_0651a13800138000bcdef0123
2026-03-01T09:41:07+08:00 20260301094107 1772358067 1772358067123 192.168.100.200 138.10.138.100 v1.2.3+20260301
+1234567.89 +12 500 000 1,380,013,800 0.4111111111111111 SF1380013800012 1Z999AA10123456784 112-1234567-1234567
550e8400-e29b-41d4-a716-446655440000 d41d8cd13800138000e9800998ecf8427e 4155552671 536904399 110105491231002
号«resident_id 11010519491231002X»的 «resident_id 110105 19491231 002x» ID«resident_id 11010519491231002X»
身份证号«resident_id 110105491231002» 身份证：«resident_id 110105194912310021»
110105194912310021 110105194913310028
«card 4111 1111 1111 1111» 123 «card 3782 822463 10005»,«card 5555-5555-5555-4444» 12/28 «card 4111111111111111»
卡«card 6222 0212 3456 7890 128»的 «card 6222021234567890128» «card 4111111111111111» «card 5555555555554444»
card number «card 41 11 11 11 11 11 11 11»
4111111111111112 1234567812345670 9400 1000 0000 0000 0000 00
«iban DE89 3704 0044 0532 0130 00» from «iban be68 5390 0754 7034» with 到«iban GB82WEST12345698765432»吧
DE88370400440532013000 DE893704004405320130001
«ssn 536-90-4399», «ssn 536 90 4399». SSN: «ssn 536904399» social security number is «ssn 536904398»
514-3098497-2277802 v7.18.8003+49954620 +955874604.34 9400 5201 9172 7944 5036 23
any time «phone 13800138000», reference: «phone (415) 555-2671» «phone +49 30 901820» «phone 415-555-2671»
8fd4e87b-0313-4074-8851-46199e2160d5 8fd4e87b-0313-4074-885a-075581234567
000-12-3456 666-12-3456 536-00-4399 ORD-1-536-90-4399 536-90-4399-1
key «secret pawl_{"ab12" * 16}». «secret whsec_{"Ab1+" * 8}» 用«secret sk-{"a1" * 16}»吧 «secret AKIA{"A2" * 8}»
«secret eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl». task-management-for-large-teams sk-learn-is-a-library-here
Authorization: Bearer «secret abcdefghij» and Basic «secret dXNlcjpwYXNz», a basic example of bearer tokens
postgres://app:«secret p@ss%40w0rd»@db.corp.test:5432/x redis://:«secret hunter»@cache http://host:8080/a@b
password: «secret hunter2», api_key=«secret abc»&x=1 DB_PASSWORD="«secret two words»" Pwd=«secret a1»;Uid=b
{{"password":"«secret it's»","accessToken": "«secret abc»","next_page_token":"Ab12Cd34Ef","max_tokens":12345678}}
密码是«secret Abc@123»，新密码：«secret 123456»。密码«secret qwe12345»登录 密码改为«secret abcdef»
My password is «secret swordfish». (password: «secret a.b-c»)
--password «secret hunter2» <password>«secret x»</password>
The password for the wiki is «secret hunter2» and the password for admin: «secret abc». A password for us is needed
Cookie: «secret sid=1b2c3d4e5f; b=x» and «phone 138 00 13 80 00»
**Password:** «secret hunter2» and token: «secret a1b2c3d4e5»
password reset, the password is incorrect. Password: required. 密码错误 密码是什么 密码为8位 token: done, key=value
password=${{DB_PASSWORD}} password: ******** api_key=<your key> "password": null, password = getpass()
[EMAIL_1] password: [~SECRET_2], api_key=[SECRET] 密码是[CARD blocked] pwd="[hidden]" x://a:[SECRET_1]@db
[«iban DE89370400440532013000»] [X_«phone 13800138000»] [EMAIL_1]«email a@b.cn» password=[SECRET_1]«secret tail»
""".strip().splitlines()
EXAMPLES += [
    f"«secret {KEY}\n-----END RSA PRIVATE KEY-----» and «secret {KEY}»\nis cut short",
    "\u202a«phone +86 138\xa00013\u20118000»\u202c \u200b«email a\u200bb@corp.test»\u200b",
    "\ud800\0«ssn 536\u201390\u20134399»",
]


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_exactly_the_marked_values_are_found(example):
    text = unmarked(example)
    assert marked(text, find(text)) == example


@pytest.mark.parametrize(
    ("label", "text", "kind"),
    [
        ("", "13800138000", "phone"),
        ("user_id", "13800138000", "phone"),
        ("order_id", "13800138000", None),
        ("orderNo", "4111111111111111", None),
        ("订单号", "13800138000", None),
        ("order_phone", "13800138000", "phone"),
        ("mobile", "4155552671", "phone"),
        ("homePhone2", "62345678", "phone"),
        ("phone_verified_at", "1772358067", None),
        ("hotel", "62345678", None),
        ("ssn", "536904399", "ssn"),
        ("id_card", "110105491231002", "resident_id"),
        ("password", "correct horse", "secret"),
        ("X-Api-Key", "abc", "secret"),
        ("access_token", "13800138000", "secret"),
        ("token", "a1b2c3d4e5", "secret"),
        ("token", "hello", None),
        ("next_page_token", "a1b2c3d4e5", None),
        ("max_tokens", "12345678", None),
        ("password_changed_at", "2026-03-01", None),
        ("password", "", None),
        ("password", "[SECRET_1]", None),
        ("password", " [hidden] [~SECRET]", None),
        ("authorization", "Bearer [SECRET_1]", None),
        ("\ud800", "12345678", None),
    ],
    ids=ascii,
)
def test_a_fields_name_settles_doubt(label, text, kind):
    assert [finding[:3] for finding in find(text, label)] == ([(0, len(text), kind)] if kind else [])


@pytest.mark.parametrize(
    ("normal", "spellings"),
    [
        ("+8613800138000", ["13800138000", "0086 138-0013-8000", "＋８６１３８００１３８０００"]),
        ("+861062345678", ["010-62345678", "+86 10 6234 5678", "+86 (0)10 62345678"]),
        ("+14155552671", ["(415) 555-2671", "+1 415 555 2671", "1.415.555.2671"]),
        ("+14155552671;ext=12", ["(415) 555-2671 ext. 12", "415-555-2671x12"]),
        ("015123456789", ["Telefon: 0151 23456789"]),
        ("li@corp.test", ["li(at)corp dot test", "Li@Corp.TEST", "li%40corp.test", "li＠corp.test"]),
        ("11010519491231002X", ["110105 19491231 002x"]),
        ("4111111111111111", ["4111-1111-1111-1111"]),
        ("GB82WEST12345698765432", ["gb82 west 1234 5698 7654 32"]),
        ("536-90-4399", ["536 90 4399", "ssn 536904399"]),
        ("Ａb%401", ["password=Ａb%401"]),
    ],
)
def test_every_spelling_has_one_normal_form(normal, spellings):
    assert [[finding.normal for finding in find(text)] for text in spellings] == [[normal]] * len(spellings)


@pytest.mark.parametrize("kind", values.VALUES)
def test_any_value_is_found_whole_in_any_surrounding(kind):
    random = Random(kind)
    befores = ["", "见", "see ", "(", '"', "x\\n", "a,", "：", "[EMAIL_1]", "\ud800", "2026-03-01, ", "\u200b", "\n"]
    afters = ["", "谢谢", " and more", ")", '"', "\\n", ",b", "。", ".", ". Next", "!", "\0", "、", "\u200b"]
    for _ in range(1000):
        before, value, after = random.choice(befores), values.VALUES[kind](random), random.choice(afters)
        text = before + value + after
        assert marked(text, find(text)) == f"{before}«{kind} {value}»{after}"


def test_findings_are_ordered_and_disjoint_and_spare_placeholders_in_any_text():
    random = Random(1)
    scraps = [*corpus.PATHOLOGICAL, "\ud800", "\\ud83d", "\\u0000", "\0", "İ", "٣", "²", "é", "%E4%B8", "\n", "\ufeff"]
    for _ in range(4000):
        makers = random.choices(list(values.VALUES.values()), k=2)
        text = "".join(random.choices(scraps + [make(random) for make in makers] * 8, k=random.randrange(12)))
        findings = find(text, random.choice(["", "phone", "password", "order", "card", "surname", "street"]))
        placeholders = [match.span() for match in re.finditer(r"\[EMAIL_1\]", text)]
        edges = [edge for span in sorted([finding[:2] for finding in findings] + placeholders) for edge in span]
        assert findings == sorted(findings)
        assert [0, *edges, len(text)] == sorted([0, *edges, len(text)]), ascii(text)
        assert all(finding.start < finding.end and finding.normal for finding in findings)


def test_heavy_libraries_wait_until_they_are_needed():
    program = """
import sys
from pawl.gateway.masking.detection.detector import Detector, Masking, Path
Detector(Masking(), Path()).find("Stop order 1234567 on 2026-03-01")
print(*{"phonenumbers", "stdnum", "re2", "spacy"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout == b"\n"
