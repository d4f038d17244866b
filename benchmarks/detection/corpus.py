"""Sentences with known answers, ordinary business text, and text meant to be slow."""

import re
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from benchmarks.detection import values

Span = tuple[int, int, str]

_SLOTS: dict[str, tuple[str, Callable[[Random], str]]] = {
    **{kind: (kind, make) for kind, make in values.VALUES.items()},
    "password": ("secret", values.password),
    "bare_ssn": ("ssn", lambda random: f"{random.randint(100, 665)}{random.randint(10, 99)}{values.number(random, 4)}"),
    "bare_phone": ("phone", lambda random: f"41523{values.digits(random, 5)}"),
    "local_phone": ("phone", lambda random: f"6{values.digits(random, 7)}"),
    "old_id": ("resident_id", lambda random: f"110105{random.randint(40, 89)}0612{values.digits(random, 3)}"),
    "spelt_email": ("email", lambda random: f"user{values.digits(random, 2)} at example dot com"),
    "day": ("", values.day),
    "amount": ("", values.amount),
    "order": ("", values.order),
    "code": ("", values.code),
    "part": ("", lambda random: values.grouped(random, values.number(random, 10), 3, 3, gaps=("-",))),
}
PERSONAL = {
    "English": [
        "Please write to {email}, or call {phone} after {day}.",
        "Contacts: {phone}, {phone} {phone}; {email} {email}.",
        "Order {order} was paid with {card} on {day} for {amount}.",
        "Send {amount} to {iban} before the end of the month.",
        "The applicant ({ssn}) gave {resident_id} as a second document.",
        'Body: {"to":"{email}","note":"line one\\n{phone}","ref":"{order}"}',
        "{order},{email},{phone},{card},{amount},{day}",
        "I pasted {secret} into the chat by mistake.",
        "Log in as admin, password: {password}",
        "My password is {password} and it stopped working.",
        "Her SSN is {bare_ssn} and her mobile is {bare_phone}.",
    ],
    "Chinese": [
        "请发到{email}或者打{phone}谢谢",
        "联系人：{phone}、{phone}，邮箱{email}。",
        "客户张三{resident_id}于{day}用{card}支付了{amount}元",
        "订单号{order}的退款请汇到{iban}并通知{email}",
        "美国员工的号码是{ssn}请核对",
        "把{secret}配置到服务器上",
        "账号admin密码是{password}，请尽快修改",
        "老身份证号{old_id}，座机{local_phone}",
    ],
}
UNMARKED = {
    "English": ["You can have {bare_phone} or {bare_ssn}.", "Write to {spelt_email}.", "Try admin with {password}."],
    "Chinese": ["有事打{local_phone}找我", "档案上写的是{old_id}", "用admin和{password}登录"],
}
"""Personal, though nothing in the text shows it."""
HARMLESS = {
    "English": [
        "Order {order} shipped on {day}, and the invoice came to {amount}.",
        "Any news about {order}? It was due on {day}.",
        "The job {code} failed at {day} and was retried as {code}.",
        "{order},{day},{amount},{code}",
        "The password reset link expired, and the token count is {amount}.",
        "The password is too short; see the basic requirements for bearer tokens.",
        "We replaced part {part} with {part}.",
    ],
    "Chinese": [
        "订单号{order}已于{day}发货，金额{amount}元。",
        "麻烦查一下{order}到哪里了",
        "任务{code}在{day}失败，流水号：{order}",
        "忘记密码请点击重置，密码长度为8位，快递{code}已签收。",
    ],
}
_PROSE = {
    "English": [
        "Thanks for getting back to us so quickly about the delayed delivery. ",
        "The finance team has reviewed the quarterly figures and doesn’t expect any change to the forecast. ",
        "Our key accounts renewed on time, although two of them asked for longer payment terms. ",
        "Let me know whether the warehouse can pass the remaining stock to the new carrier this week.\n",
    ],
    "Chinese": [
        "感谢您的耐心等待，我们已经把问题反馈给仓库，预计明天可以处理完毕。",
        "财务部门已审核本季度的报表（含附件），全年预算暂不调整。",
        "请各部门在下周例会之前提交工作总结，重点说明：进度、风险和需要的支持。\n",
    ],
}
PATHOLOGICAL = (
    *(
        "1",
        "1 ",
        "1-",
        "4111 ",
        "0",
        "00 ",
        "+1",
        "+1 2",
        "+44 20 ",
        "(",
        "(1)",
        "tel 1234567 ",
        "１",
        "１ ",
        "1\u200b",
    ),
    *("@", "a@", "a.", "a@a.", "a@b.co ", "de89 ", "-----BEGIN", "-----BEGIN PRIVATE KEY-----", "password="),
    *("password: ", 'password="', "token=", "key", "密码是", "Bearer ", "Basic/", "sk-", "eyJ", "eyJ-", "://a:"),
    *(
        "Mr A ",
        "Dear ",
        "1 A St ",
        "Apt 1 ",
        "A 12345 ",
        "name: ",
        '{"name":',
        "name,a\n",
        'name,"\n',
        "王先生",
        "路1号",
    ),
    *("\\", "\\n", "%40", "[", "[A", "[EMAIL_1]", " "),
)


class Sample(NamedTuple):
    text: str
    spans: list[Span]


def fill(random: Random, template: str) -> Sample:
    text, spans = "", []
    for index, part in enumerate(re.split(r"\{(\w+)\}", template)):
        if index % 2:
            kind, make = _SLOTS[part]
            part = make(random)
            if kind:
                spans.append((len(text), len(text) + len(part), kind))
        text += part
    return Sample(text, spans)


def labelled(random: Random, language: str, count: int) -> list[Sample]:
    sources = random.choices([PERSONAL, UNMARKED, HARMLESS], weights=[48, 2, 50], k=count)
    return [fill(random, random.choice(source[language])) for source in sources]


def ordinary(random: Random, language: str, size: int) -> str:
    """About `size` bytes. A fifth of the sentences hold dates, amounts and codes, and one in fifty personal data."""
    sentences = []
    while size > 0:
        [source] = random.choices([_PROSE, HARMLESS, PERSONAL], weights=[78, 20, 2])
        sentences.append(fill(random, random.choice(source[language])).text + ("" if source is _PROSE else "\n"))
        size -= len(sentences[-1].encode())
    return "".join(sentences)
