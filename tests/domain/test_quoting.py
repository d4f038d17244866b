"""A restored value stays a value in the structured texts that a model puts in a string argument."""

import ast
import json
import sqlite3
from urllib.parse import parse_qs, unquote, urlsplit
from xml.etree import ElementTree

import pytest

from pawl.domain.placeholders import Value
from pawl.domain.quoting import restore_quoted

AWKWARD = ["O'Brien", 'Anna "Nan" <Li> & Co', "Flat 2/3 #4?\nHigh St", "+49 171 100%", "a=b&c=d", "李\\雷"]


def restored(text, value, language=None, placeholder="[NAME_1]"):
    return restore_quoted(text, {placeholder: Value(value, value)}, language)


@pytest.mark.parametrize("value", AWKWARD)
def test_the_reader_of_each_format_gets_the_value_back(value):
    assert json.loads(restored('{"to": ["Dear [NAME_1]"], "n": 1}', value)) == {"to": [f"Dear {value}"], "n": 1}
    graphql = restored('query Find { people(name: "[NAME_1]") { id } }', value)
    assert json.loads(graphql.removeprefix("query Find { people(name: ").removesuffix(") { id } }")) == value
    assert ast.literal_eval(restored("'[NAME_1]'", value, "python")) == value
    url = urlsplit(restored("https://crm.test/people/[NAME_1]?q=[NAME_1]&n=1", value))
    assert (unquote(url.path), parse_qs(url.query)) == (f"/people/{value}", {"q": [value], "n": ["1"]})
    element = ElementTree.fromstring(restored("<to name='[NAME_1]'>[NAME_1]</to>", value))
    assert (element.text, element.get("name")) == (value, value.replace("\n", " "))
    sql = restored("SELECT * FROM (SELECT ?1) WHERE ?1 = '[NAME_1]'", value)
    assert sqlite3.connect(":memory:").execute(sql, [value]).fetchall() == [(value,)]


def test_odata_and_mysql_strings_cannot_be_ended_by_a_value():
    assert restored("surname eq '[NAME_1]'", "O'Brien") == "surname eq 'O''Brien'"
    assert restored("select 1 where a = '[NAME_1]'", "\\' or 1") == "select 1 where a = '\\\\'' or 1'"


STATEMENTS = """
SELECT '[NAME_1]' AS a
/* who's this */ select * from a join b on b.name = '[NAME_1]'
select id from people where name like '[NAME_1]%' and id = ?
with t as (select 1) select * from t where a = N'[NAME_1]'
insert or ignore into people (name) values ('[NAME_1]');
select * from people where name regexp '[NAME_1]'
select * from people where name ~ '[NAME_1]'
select * from people where '[NAME_1]' in (buyer, seller)
select * from people where name not between '[NAME_1]' and 'z'
CALL find_person('[NAME_1]')
update people p set name = '[NAME_1]'
delete from people where name in ('[NAME_1]')
$filter=not contains(name,'[NAME_1]')
(age gt 30) and name eq '[NAME_1]'
"""
PROSE = """
[NAME_1]
Dear '[NAME_1]',
Select "[NAME_1]" from the list.
Select '[NAME_1]' from the list where you see it
Select a slot where you're free, [NAME_1]
With thanks. We have set a date and we'll call [NAME_1] tomorrow
Update for you: we've set up the account of [NAME_1], it's ready
Update the customer set to '[NAME_1]'
Call '[NAME_1]' (today)
Delete the note where it says '[NAME_1]'
Je ne sais pas, c'est [NAME_1]
[NAME_1] wrote [this]
[1] Call "[NAME_1]" [urgent]
{urgent} tell "[NAME_1]" {today}
<3 [NAME_1] :>
<ann@corp.test> wrote to [NAME_1] <ben@corp.test>
<!here> [NAME_1] is waiting, see <https://desk.test/>
/home/[NAME_1]/notes?
"""


@pytest.mark.parametrize("text", STATEMENTS.strip().splitlines())
def test_a_statement_is_recognised_and_each_quote_of_the_value_is_doubled(text):
    assert restored(text, "O'Brien ''") == text.replace("[NAME_1]", "O''Brien ''''")


@pytest.mark.parametrize("start", ["/people", "mailto:ann@corp.test"])
def test_a_url_needs_no_host(start):
    assert restored(f"{start}?q=[NAME_1]&n=1", "A & B") == f"{start}?q=A%20%26%20B&n=1"


@pytest.mark.parametrize("text", PROSE.strip().splitlines())
def test_prose_gets_the_value_as_it_is(text):
    assert restored(text, value := 'O\'Brien & "Co"') == text.replace("[NAME_1]", value)


def test_a_value_that_came_with_its_escapes_goes_back_unchanged():
    assert restored('{"a": "[NAME_1]"}', "M\\u00fcller") == '{"a": "M\\u00fcller"}'
    assert restored("<p>[NAME_1]</p>", "O&#39;Brien") == "<p>O&#39;Brien</p>"
    assert restored("https://a.test/?to=[NAME_1]", "ann%40a.test") == "https://a.test/?to=ann%40a.test"
    assert restored("https://a.test/?k=[SECRET_1]", "a+b/c=", None, "[SECRET_1]") == "https://a.test/?k=a+b/c="


def test_texts_are_restored_at_any_depth_and_other_placeholders_stay():
    masked = {"filters": ['{"a": "[NAME_1] [EMAIL_1] [~NAME_2]"}']}
    assert restored(masked, '"') == {"filters": ['{"a": "\\" [EMAIL_1] [NAME_2]"}']}
