"""Made-up values of each kind, typed in many ways, and the things that only look like them."""

import base64
import json
import string
import uuid
from collections.abc import Callable
from random import Random

from stdnum import iban, luhn
from stdnum.cn import ric

_ALPHANUMERIC = string.ascii_letters + string.digits
_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


def digits(random: Random, count: int) -> str:
    return "".join(random.choices(string.digits, k=count))


def number(random: Random, count: int) -> str:
    return str(random.randrange(10 ** (count - 1), 10**count))


def letters(random: Random, count: int, alphabet: str = _ALPHANUMERIC) -> str:
    return "".join(random.choices(alphabet, k=count))


def grouped(random: Random, value: str, *sizes: int, gaps: tuple[str, ...] = ("", " ", "-")) -> str:
    parts = []
    for size in sizes:
        parts.append(value[:size])
        value = value[size:]
    return random.choice(gaps).join(filter(None, [*parts, value]))


def retyped(random: Random, value: str) -> str:
    """One time in five, as an input method or a word processor would leave it."""
    middle = len(value) // 2
    variants = [
        value.translate(_FULL_WIDTH),
        value.replace(" ", "\xa0").replace("-", "\u2011"),
        value.replace(" ", "\u3000").replace("-", "\u2013").replace("@", "＠"),
        f"{value[:middle]}\u200b{value[middle:]}",
    ]
    return random.choice(variants) if random.random() < 0.2 else value


def email(random: Random) -> str:
    local = random.choice(["li.wei", "Anna_K", "ops+eu", "o'neil", "zhang-san", number(random, 9), "j"])
    domain = random.choice(["example.com", "mail.example.co.uk", "163.example", "Corp-1.test", "example.com.cn"])
    return retyped(random, f"{local}{digits(random, random.randrange(3))}@{domain}")


def phone(random: Random) -> str:
    mobile = random.choice(["130", "138", "150", "166", "177", "186", "199"]) + digits(random, 8)
    area, exchange, line = random.choice(["212", "415", "604", "713"]), random.randint(220, 289), digits(random, 4)
    forms = [
        mobile,
        grouped(random, mobile, 3, 4, gaps=(" ", "-", ".")),
        random.choice(["+86", "+86 ", "0086 ", "86-", "(+86) ", "86"]) + grouped(random, mobile, 3, 4),
        random.choice(["010-6", "(021) 5", "0755-8", "0571 8", "+86 10 6"]) + grouped(random, digits(random, 7), 3),
        random.choice([f"({area}) {exchange}-{line}", f"1-{area}-{exchange}-{line}", f"+1 {area} {exchange} {line}"]),
        grouped(random, f"{area}{exchange}{line}", 3, 3, gaps=(" ", "-", ".")),
        random.choice(["+44 20 7946 ", "+44 (0)20 7946 ", "0044 20 7946 ", "+49 30 9018", "+852 2123 "]) + line,
        random.choice(["+33 6 12 34 ", "+33 (0)1 42 68 "]) + grouped(random, line, 2, gaps=(" ",)),
    ]
    return retyped(random, random.choice(forms))


def resident_id(random: Random) -> str:
    body = random.choice(["110105", "310115", "440305", "510107", "330106"])
    body += f"{random.randint(1940, 2020)}{random.randint(1, 12):02}{random.randint(1, 28):02}{digits(random, 3)}"
    value = body + random.choice([str.lower, str.upper])(ric.calc_check_digit(body + "0"))
    return retyped(random, grouped(random, value, 6, 8))


def card(random: Random) -> str:
    issuers = [("4", 16), ("52", 16), ("2221", 16), ("37", 15), ("6011", 16), ("3530", 16), ("62", 16), ("6222", 19)]
    prefix, length = random.choice([*issuers, ("621", 17), ("622", 18)])
    body = prefix + digits(random, length - len(prefix) - 1)
    sizes = (4, 6) if length == 15 else (4, 4, 4, 4)
    return retyped(random, grouped(random, body + luhn.calc_check_digit(body), *sizes))


def bank_account(random: Random) -> str:
    country, bank, count = random.choice([("DE", "", 18), ("GB", "NWBK", 14), ("NL", "ABNA", 10), ("BE", "", 12)])
    account = bank + digits(random, count)
    value = grouped(random, country + iban.calc_check_digits(f"{country}00{account}") + account, *[4] * 6)
    return retyped(random, random.choice([value, value, value.lower()]))


def ssn(random: Random) -> str:
    value = f"{random.randint(1, 665):03}{random.randint(1, 99):02}{random.randint(1, 9999):04}"
    return retyped(random, grouped(random, value, 3, 2, gaps=("-", "-", " ")))


def token(random: Random) -> str:
    claims = [{"alg": "HS256"}, {"sub": digits(random, 6)}]
    jwt = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in claims]
    forms = [
        "pawl_" + random.randbytes(32).hex(),
        "whsec_" + base64.b64encode(random.randbytes(32)).decode(),
        "ghp_" + letters(random, 36),
        "sk-" + letters(random, 48),
        "AKIA" + letters(random, 16, string.ascii_uppercase + "234567"),
        ".".join([*jwt, letters(random, 43)]),
        f"-----BEGIN PRIVATE KEY-----\n{letters(random, 64)}\n{letters(random, 20)}==\n-----END PRIVATE KEY-----",
    ]
    return random.choice(forms)


def password(random: Random) -> str:
    word = random.choice(["Winter", "dragon", "sunshine", "Qwerty"])
    return random.choice([letters(random, 12), f"{word}{digits(random, 4)}!", f"{word}@{digits(random, 3)}", word])


VALUES: dict[str, Callable[[Random], str]] = {
    "email": email,
    "phone": phone,
    "resident_id": resident_id,
    "card": card,
    "iban": bank_account,
    "ssn": ssn,
    "secret": token,
}
"""Values that need no word before them."""


def day(random: Random) -> str:
    year, month, of_month = random.randint(2019, 2027), random.randint(1, 12), random.randint(1, 28)
    forms = ["{}-{:02}-{:02}", "{1:02}/{2:02}/{0}", "{}{:02}{:02}", "{}年{}月{}日", "{}-{:02}-{:02} 09:41:07"]
    return random.choice(forms).format(year, month, of_month)


def amount(random: Random) -> str:
    value = random.randrange(10 ** random.randint(3, 11)) / 100
    return random.choice(["${:,.2f}", "¥{:.2f}", "{:.2f}", "+{:.2f}", "{:,.0f}"]).format(value)


def order(random: Random) -> str:
    forms = [
        number(random, random.randint(6, 19)),
        number(random, 16),
        f"2026{random.randint(1, 12):02}{random.randint(1, 28):02}{digits(random, 10)}",
        f"ORD-2026-{digits(random, 6)}",
        f"{number(random, 3)}-{digits(random, 7)}-{digits(random, 7)}",
    ]
    return random.choice(forms)


def code(random: Random) -> str:
    forms = [
        str(uuid.UUID(bytes=random.randbytes(16), version=4)),
        random.randbytes(random.choice([4, 20, 32])).hex(),
        str(random.randint(1_500_000_000_000, 1_900_000_000_000))[: random.choice([10, 13])],
        ".".join(str(random.randrange(256)) for _ in range(4)),
        f"v{random.randrange(20)}.{random.randrange(40)}.{random.randrange(30000)}+{digits(random, 8)}",
        random.choice([f"SF{digits(random, 13)}", f"1Z999AA1{digits(random, 10)}", f"75{digits(random, 12)}"]),
        grouped(random, "9400" + digits(random, 18), 4, 4, 4, 4, 4),
        f"run_{random.randbytes(13).hex()[:25]}",
        f"call{digits(random, 5)}",
        str(random.random()),
    ]
    return random.choice(forms)
