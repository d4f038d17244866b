"""Names and street addresses in running text, in tables and records inside a text, and in JSON."""

import json
from pathlib import Path

import pytest

from pawl.domain.placeholders import map_texts
from pawl.gateway.masking.detection.detector import Detector
from pawl.gateway.masking.scanner import Scanner
from pawl.workspace.sections.masking import Masking
from tests.gateway.detection.marks import marked, unmarked

find = Detector(Masking(), Path()).find

# In the examples, ¶ is a line break.
NAMES = """
Mr «name Okafor» met Dr. «name Anna van der Berg», Mrs «name O'Brien-Smith» and Prof. Dr. «name Jürgen Weiß».
ask mr «name smith» about it. Ms. «name J. K. Patel»'s order is late.
My name is «name Priya Raman» and I moved. my name is «name tendai moyo». Ich heiße «name Özlem Yılmaz».
Refund customer «name Anna Schmidt» today. The patient «name Tendai Moyo» called. Customer «name Priya Raman» called.
please refund customer «name anna schmidt» today
Dear Ms «name Okafor»,¶It is done.¶Kind regards,¶«name Tendai Moyo»¶Sales
Hi «name Tendai», this is «name Anna». Call «name John Smith» or write to «name Maria García».
«name Anna Schmidt» lives in Leeds. Where is «name Anna Schmidt»'s order?
From: «name Tendai Moyo» <«email t@corp.test»>, "«name Raman, Priya»" <«email p@corp.test»>
Write to «name Tendai Moyo» («email tendai.moyo@corp.test») or Acme Support <«email help@corp.test»>
Dear Customer, Dear Sir or Madam, Hi Team, Hello World, Dr Pepper, MS Word, Miss the deadline, 20 ms Timeout
Customer Service Team¶Customer Loyalty Scheme¶our customer Acme Corp and the client Blue Yonder GmbH, user Guide
My name is not on the list. My name is spelled wrong. I am Sorry. This is London. Calvin Klein jeans, a John Deere mower
Mr «name Price» is here. I am «name Tendai Moyo» and this is «name Oluwa Ade» from Acme. This is Silicon Valley.
Dear Hiring Manager, what is the phone number of «name Anna Schmidt»?
我叫«name 张伟»，电话«phone 13800138000»。客户«name 李小龙»的订单已发给«name 王芳»了
«name 王»先生和«name 欧阳娜娜»女士到了，请联系«name 陈»经理或«name 刘»总，我姓«name 高»
收件人：«name 高翔»，联系人«name 赵敏»电话«phone 13800138000»
«name 张三» «phone 13800138000» «address 广东省深圳市南山区科技南路18号»
客户反馈很好，用户余额不足，客户关系管理，各位先生，项目经理，工程总监，一张总表，客户周末不在，联系方式，通知高层，客户张江科技有限公司
Hi, this is «name Tendai Moyo». The holder is «name Robert J. McAllister». Send a reminder to «name Peter Novak».
Best regards¶«name Dörte Müller-Lüdenscheidt»
Orders for Ralph Lauren, orders from Alice Springs, the client Goldman Sachs. User Acceptance Testing starts today.
请给«name 刘洋»退款，帮我查一下«name 陈静»的订单，审批人«name 马强»
查一下沈阳的订单，上周的订单，马上退款，用户周活跃数，员工万余人，客户万科，康师傅方便面，姓名：必填
"""
ADDRESSES = """
Ship to «name Tom Baker», «address 17 Elm Grove, Bristol BS6 5NP», or «address 55 w 25th st apt 12c new york ny 10010»
«name Anna Schmidt»¶«address Rose Cottage¶Church Lane¶Fakenham¶NR21 0HZ»
«address An der Alster 4, D-20099 Hamburg»; «address Straße des 17. Juni 135, 10623 Berlin»
«address 1234 W 500 S, Salt Lake City, UT 84104»
Lagerplatz 17, Arbeitsplatz 12. Upgrade them to Windows 11, Pro edition. Offices in London, Manchester, Leeds LS1 4AP
改成«address 朝阳区望京西园四区410楼2门1502»，«address 天府三街199号太平洋大厦B区8楼»，京沪高速公路3号出口
Ship it to «address 221B Baker Street, London NW1 6XE» by Friday.
«address 1600 Pennsylvania Ave. NW, Washington, DC 20500-0003». Then go home.
I live at «address 742 Evergreen Terrace, Apt 4B, Springfield, IL 62704, USA» and work from home.
«address Flat 2, 14 Mill Lane¶Leeds¶LS1 4AP»¶Phone: «phone 0113 496 0000»
i moved to «address 12 high street, leeds ls1 4ap» last week
«address 350 5th Avenue» or «address 9 Oak Drive». Please hurry. It is «address 12 Main St». Anna has the key.
«address 12 Main St»¶«address 3400 Oak Ave»¶«address 77 Elm Road»
«address 123 Broadway, New York, NY 10001» and «address 24 Sussex Dr, Ottawa, ON K1M 1M4»
«address Hauptstraße 5, 10115 Berlin», then «address Berliner Str. 12a» or «address Unter den Linden 77, 10117 Berlin».
«address 12 rue de la Paix, 75002 Paris»; «address Via Roma 15, 00184 Roma»; «address Calle de Alcalá 42, 28014 Madrid»
«address Keizersgracht 123, 1015 CJ Amsterdam»; «address ul. Długa 5, 00-238 Warszawa»; «address Storgatan 1»
«address PO Box 1234, Austin, TX 78701» or «address Postfach 10 20 30» or «address PSC 1234, Box 5678, APO AE 09012»
She lives on «address Baker Street». His address is «address Kesk 12, Tartu».
«address One Oak Way, Redmond, WA 98052»; «address Am Markt 3, 24103 Kiel»; «address Unit 3/45 George St, Sydney»
«address Room 1201, Building 3, No. 88 Jianguo Road, Beijing»; «address 500 County Road 12»; «address 4500 Highway 6»
We sold 200 Abbey Road albums, 2 dirt road bikes, 4 Oak Square Tables and 1 Digital Drive. Top 5 Product Road Map
We met at «address the corner of Oak Street and Fifth Avenue» at noon.
London, New York and Bavaria. In 2008 Wall Street fell. A 10 minute drive, 2 Hard Drive units, a 4 lane highway.
Sent via DHL 2 days ago. Chapter 5, Page 12345. Windows 11, Build 22621. 3 items on the road. Ship to Zone 4.
IP address 10.0.0.1, MAC address 00:1A:2B:3C:4D:5E, address 3 issues, Office 365 Suite, 1st place, Route 66
请寄到«address 北京市朝阳区建国路88号SOHO现代城3号楼1201室»，谢谢
我住在«address 上海市浦东新区张杨路500弄12号302室»。公司在«address 中山路100号»附近
地址是«address 浙江省杭州市西湖区翠苑小区5幢2单元601»，明天送到«address 成都市武侯区人民南路四段27号»
北京市朝阳区和上海市都有仓库，地铁2号线，公路3号线，我知道3号是周一，线路2号故障
"""
RECORDS = r"""
SELECT * FROM c WHERE last_name = '«name O''Brien»' OR name = '«name Sean O''Brien»' OR first_name = ''
UPDATE c SET address = '«address 12 O''Connell Street, Dublin»', note = 'Ask Mr «name O''Brien»' WHERE id = 1
first_name: TEXT¶last_name: Optional[str]
po,customer,phone,password¶13600012345,«name Tendai Moyo»,«phone 4155552671»,«secret hunter two»¶13600012346,Acme Ltd,,
phone,po¶«phone 13600012345»,13600012346¶«phone 62345678»,13600012347
Report¶¶Name;Street;City;Email¶«name Moyo, Tendai»;«address Am Markt 3»;Kiel;«email t@corp.test»
name,address,city¶"«name Moyo, Bo»","«address Rose Cottage,¶Mill End, Ely»",Ely¶«name Li Na»,«address 12 Main St»,Ely
| First name | Last name | Order |¶|---|---|--:|¶| «name Tendai» | «name Moyo» | 13600012345 |
姓名→收货地址→订单号¶«name 高翔»→«address 幸福里小区东门»→13600012345
sku,name,price¶A-1,Blue Widget,3.50¶A-2,Anna Karenina,9.00
| Field | Value |¶|---|---|¶| Name | «name Tendai Moyo» |¶| Phone | «phone 62345678» |¶| PO | 13600012345 |
| Setting | Meaning |¶|---|---|¶| password | Required |¶| host | Optional |¶¶event,method¶login,password¶login,sso¶
street,po,password¶«address Mill End, Ely»,13600012345,«secret abc»¶«address Mill End»,«phone 13600012345»,«secret a,b»
po¶13600012345¶13600012346
Hello, customer¶Thanks Again, Everyone
Name: «name Tendai Moyo»¶Address: «address Rose Cottage, Mill End, Ely»¶City: Ely
Name: «name Tendai Moyo», Phone: «phone 4155552671», Product: Blue Widget
Name: Blue Widget¶Price: 3.50¶¶File name: Annual Accounts¶IP address: 10.0.0.1¶Address: London
Address:¶«address 12 Main St¶Springfield, IL 62704»¶¶Password:¶«secret hunter2»
姓名：«name 高翔» 性别：男 收货地址：«address 幸福里小区东门»
{"customers":[{"name":"«name Tendai Moyo»"},{"name":"«name Li Na»","tool":{"name":"Blue Saw"}},{"name":"«name Bo»"
{'first_name': '«name Tendai»', 'address': {'line1': '«address Am Markt 3»', 'city': 'Kiel'}}
<customer><name>«name Tendai Moyo»</name><city>Kiel</city></customer> /find?last_name=«name Moyo»&page=2
customer:¶  name: «name Tendai Moyo»¶product:¶  name: Blue Widget
first_name = row.first_name; last_name: str; address = get_address(1); name: Build and test
"""
EXAMPLES = [
    line.replace("¶", "\n").replace("→", "\t")
    for lines in (NAMES, ADDRESSES, RECORDS)
    for line in lines.strip().split("\n")
]


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_exactly_the_marked_values_are_found(example):
    text = unmarked(example)
    assert marked(text, find(text)) == example


def test_a_table_may_have_windows_line_ends():
    text = 'last name,po,password\r\nMoyo,13600012345,"a b"\r\n'
    assert marked(text, find(text)) == 'last name,po,password\r\n«name Moyo»,13600012345,"«secret a b»"\r\n'


DOCUMENTS = [
    [{"name": name} for name in ("Hugo Boss", "Alice Springs", "Oliver Armchair", "沈阳", "黄瓜", "马克杯")],
    {"customer": "Contoso Pharmaceuticals", "客户名称": "阿里巴巴", "display_name": "Quarterly Earnings"},
    {"shipping": {"name": "Royal Saver", "cost": 5}, "billing": "Net Thirty", "address": "Aisle 4, Bin 12"},
    {"ship_name": "«name Bo Ek»", "sales_rep": "«name Tendai Moyo»", "user": {"name": "svc-backup"}},
    [["first_name", "TEXT"], ["email", "TEXT"], ["city", "VARCHAR(20)"]],
    {"firstName": "«name Bo»", "last_name": "«name de la Cruz»", "customer_name": "Acme Ltd", "full_name": "corp/repo"},
    {
        "姓名": "«name 高翔»",
        "收件人": "«name 买买提·艾力»",
        "收货地址": "«address 幸福里小区东门»",
        "地址": "上海市浦东新区",
    },
    {"name": "«name tendai»", "email": "«email t@corp.test»", "items": [{"name": "Anna Karenina", "price": 9}]},
    {"customers": {"data": [{"id": 1, "name": "«name Tendai Moyo»"}]}, "users": {"u17": {"name": "«name Bo»"}}},
    [
        {"name": "«name Anna Schmidt»"},
        {"name": "«name 王芳»"},
        {"name": "Blue Widget"},
        {"name": "苏州"},
        {"name": "ls"},
    ],
    {"brand": {"name": "Ralph Lauren"}, "city": {"name": "George Town"}, "file_name": "Anna Schmidt", "user": "ann"},
    {"patient": {"name": {"given": ["«name Tendai»"], "family": "«name Moyo»"}}, "approved_by": "«name Li Na»"},
    {"ship_to": {"name": "«name Bo Ek»", "line1": "«address Am Markt 3»", "zip": "«address 24103»", "city": "Kiel"}},
    {"address": {"street": "«address Mill End»", "state": "CA", "country": "United States"}},
    [
        {"address": value}
        for value in ("10.0.0.1:80", "fe80::1", "00:1A:2B:3C:4D:5E", "0xab12", "db.corp.test", "Leeds")
    ],
    {
        "email_address": "«email t@corp.test»",
        "ip_address": "not set 1",
        "first_name": "N/A",
        "assignee": "Support Team",
    },
    {"columns": ["po", "name", "phone"], "rows": [["13600012345", "«name Tendai Moyo»", "«phone 62345678»", "more"]]},
    {"columns": [{"name": "surname"}, {"name": "password"}], "data": [["«name Moyo»", "«secret abc»"]]},
    {"values": [["Last name", "PO"], ["«name Moyo»", "13600012345"], []]},
    [{"label": "Surname", "value": "«name Moyo»"}, {"name": "password", "value": "«secret abc»"}],
    [{"surname": "«name Price»"}, {"name": "Berlin Office", "phone": ""}, {"name": "Desk Lamp", "support_email": ""}],
    {"phone": {"number": "«phone 62345678»"}, "order": {"number": "13600012345"}},
]


def scanned(value, label=""):
    return map_texts(Scanner(Masking, Path()).scan(value, label), lambda text: marked(str(text), text.findings))


@pytest.mark.parametrize("example", DOCUMENTS, ids=range(len(DOCUMENTS)))
def test_a_field_says_what_its_value_is(example):
    assert scanned(json.loads(unmarked(json.dumps(example, ensure_ascii=False)))) == example


def test_a_short_number_is_masked_where_its_field_is():
    assert scanned({"password": 1234, "count": 1234}) == {"password": "«secret 1234»", "count": 1234}


@pytest.mark.parametrize(("tool", "name"), [("get_customer", "«name Tendai Moyo»"), ("get_boat", "Tendai Moyo")])
def test_a_tools_name_says_what_its_result_is_about(tool, name):
    content = Scanner(Masking, Path()).scan_content({"outcome.result": {"name": "Tendai Moyo"}}, tool=tool)
    [found] = content["outcome.result"].values()
    assert marked(str(found), found.findings) == name


@pytest.mark.parametrize(
    ("label", "normal", "spellings"),
    [
        ("full_name", "Anna van der Berg", ["ANNA VAN DER BERG", " anna  van der\xa0berg ", "Ａｎｎａ Van Der Berg"]),
        ("full_name", "J. R. O'Brien-McKay", ["j.r. o’brien-mckay", "J. R. O'BRIEN-MCKAY"]),
        ("full_name", "José Núñez", ["JOSÉ NÚÑEZ"]),
        ("姓名", "张伟", ["张伟", "张 伟", "张\u3000伟"]),
        (
            "",
            "221B Baker Street, London NW1 6XE",
            ["221b baker street,london nw1 6xe", "221B  BAKER STREET\nLONDON NW1 6XE"],
        ),
        ("", "PO Box 12, Austin, TX 78701", ["po box 12, austin, tx 78701"]),
        ("地址", "北京市朝阳区建国路88号A座", ["北京市 朝阳区 建国路 ８８ 号 a座"]),
    ],
)
def test_every_spelling_has_one_normal_form(label, normal, spellings):
    assert [[finding.normal for finding in find(text, label)] for text in spellings] == [[normal]] * len(spellings)


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ("Ms Schmidt", "Schmidt"),
        ("Prof. Dr. Anna Schmidt", "Anna Schmidt"),
        ("Herr", "Herr"),
        ('Robert "Bob" Zorvath', 'Robert "Bob" Zorvath'),
        ("Robert (Bob) Zorvath", "Robert (Bob) Zorvath"),
        ("Anna Schmidt (VIP)", "Anna Schmidt"),
    ],
)
def test_a_name_in_a_field_is_masked_with_its_nickname_and_without_its_title(value, name):
    assert [value[found.start : found.end] for found in find(value, "customer_name")] == [name]
