"""People's names and street addresses in Chinese, which has no spaces or capitals to show where they begin and end."""

import re
from collections.abc import Iterator

from ahocorasick_rs import AhoCorasick, MatchKind

from pawl.domain.name_parts import CHINESE_TITLES, MUNICIPALITIES, PROVINCES
from pawl.gateway.masking.detection.fields import Certainty
from pawl.gateway.masking.detection.text_forms import Span

_HAN = r"[^\0-\u33ff\ua000-\uffff]"
_PLAIN_SURNAMES = (
    "王李张刘陈杨赵吴孙徐朱胡郭何林罗郑梁谢宋唐韩冯邓曹彭肖田董袁潘蒋蔡杜苏魏吕丁沈姚卢姜崔谭范汪廖贾韦邹孟熊秦邱"
    "尹薛闫阎侯陶黎贺郝龚邵覃戴莫孔汤聂倪翟殷樊葛俞岳詹芦焦柳欧邢裴鲍霍阮蒲卓庞邬黄周马"
    "張劉陳楊趙吳孫羅鄭謝韓馮鄧蔣蘇呂盧譚賈鄒龔蕭黃馬"
)
_OTHER_SURNAMES = (
    "高曾于余叶程任钟陆金石夏付方白江段雷龙史顾毛万钱严武向常温康施文牛洪安易颜齐乔伍庄章鲁"
    "关兰祝包宁童纪舒葉鍾陸錢许許傅赖賴"
)
"""Chinese surnames that are just as often the beginning of an ordinary word."""
_DOUBLE_SURNAMES = "欧阳|歐陽|司马|上官|诸葛|司徒|皇甫|慕容|令狐|夏侯|公孙|尉迟|端木"
_SURNAME = re.compile(f"(?P<plain>{_DOUBLE_SURNAMES}|[{_PLAIN_SURNAMES}])|[{_OTHER_SURNAMES}]")
_WORDS_LIKE_NAMES = re.compile(
    "王[国朝子室者牌位]|张[贴开力数]|陈[述列旧]|何[时处种况必为以地]|林[业地区场木]|罗[马列斯]|谢[谢绝]|[唐宋][代朝]"
    "|韩[国语元文]"
    "|田[地野径]|董事|杜绝|苏[州联打]|郑[州重]|范[围例畴式本]|陶瓷|黎明|贺[卡信电]|莫[名非]|焦[点虑]|欧[洲元美盟]"
    "|卓越|庞大|肖像|胡[同乱说]"
    "|黄[金色河页牌山]|周[一二三四五六日末期边年报围到转岁会]|马[上路来达桶]|李子|杨[树梅]|孙[子女]"
    "|高[度级兴效于峰速端低中达层管质频温]|曾[经多在于被]"
    "|余[额下量]|程[序度]|任[务何意职命]|陆续|金[额融牌属钱卡]|石[油头家]|夏[天季]|付[款费出了清]|方[面式案便法向]"
    "|白[名色天银金]|江[苏西南]"
    "|段落|龙头|顾[客问虑]|毛[利病]|万[元一分]|钱包|严[重格禁]|武[汉器]|常[见用常规]|温[度州馨]|施[工行]"
    "|文[件档化章本字案]|安[全装排徽]"
    "|易[于用]|颜色|齐全|章[节程]|关[系于注闭键心联怀]|包[括含裹装月年邮]|宁[波夏]|纪[录律念]|舒[适服]|许[可多]|康复"
    "|牛[奶肉]|雷[达同]|周活"
    # Cities, districts and brands
    "|沈阳|唐山|邢台|张家[口界港]|秦皇岛|吕梁|[徐柳常温兰]州|马鞍山|黄[石冈浦]|焦作|周口|[岳邵安]阳|石家庄|常德|江门|包头|许昌"
    "|余杭|罗[湖技]|徐汇|杨浦|万[科达]|苏宁|苏泊尔|王老吉|周大福|周黑鸭|欧莱雅"
)
_GIVEN_NAME = re.compile(
    "[伟芳娜敏静丽强磊军洋勇艳杰娟涛明超秀霞平刚桂英华玉萍红玲芬燕彬鹏辉斌宇浩凯健俊帆旭宁龙林欢阳建国志文晓小海春梅兰"
    "婷雪琳颖倩慧莹佳欣怡悦涵轩子梓一诺雨思嘉家豪博睿泽晨昊然天宏永德成东新金荣庆云凤珍丹洁璐瑶萌晶莉琴蓉薇露妍琪雯婉"
    "淑惠美爱翠亚立振兴忠义仁礼智信福祥瑞鑫峰波飞亮毅锋翔威松彪坤航哲诚铭源远光生民学世正宝贵胜利卫向少大中元安康乐清"
    "秋冬月星若雅诗梦馨心可依彤萱妮娇媛菲蕾青艺奕逸俞皓锦景泓鸿恒弘承启继绍树根友有长良传祖耀贤君群力雄钢兵武二三四五"
    "偉靜麗強軍傑濤華紅鵬輝凱龍陽國曉蘭穎軒東榮慶雲鳳潔瑩誠銘遠學寶貴勝樂賢]{1,2}"
)
"""Characters common in Chinese given names. Where the context is weak evidence of a name, one must be present."""
_WORD_ENDING_IN_SURNAME = re.compile(
    r"[主紧扩夸纸一两三几这那每多\d]张|行李|[国女大帝亲]王|任何|如何|[森园树]林|[感多致谢]谢|[上下本每这一两]周"
    r"|[规示模防]范|江苏|[祝恭]贺|[穿佩]戴"
)
_NOT_IN_A_NAME = re.compile(
    "[的了是在和与及或说要想已把被给对从到于为也都还就吗呢吧啊呀请来去有没不这那我你您他她它们等称因将让用需能会叫找问买住打发寄收该按]"
    "|电话|手机|地址|邮箱|身份|联系|反馈|反映|投诉|申请|表示|咨询|询问|提[交出供]|订单|下单|购买|支付|付款|退[款货]"
    "|今[天年日]|昨[天日]|明[天日]"
    "|先生|女士|小姐|老师|医生|经理|同学|负责|确认|处理|办理|签[收字]|希望|认为|目前|现[在住]|家住|名下|本人|账[户号]"
    "|[上下]午|入[职院住]|离职|出生|[男女][，,性]"
)
_ORGANISATION = re.compile(
    "公司|集团|银行|[商书酒饭]店|超市|工厂|中心|大学|学[校院]|医院|科技|贸易|物流|有限|部门|团队|[部局厂店科处组]\\Z"
)
_NO_NAME = re.compile("未知|匿名|[必选]填|暂无|[无空]\\Z|不详|未填写?|本人|客服|管理员|系统|测试")
_WHOLE_NAME = re.compile(f"{_HAN}(?: ?{_HAN}){{0,4}}|{_HAN}{{1,8}}(?:[·•・]{_HAN}{{1,8}}){{1,3}}")
_IS_HAN = re.compile(_HAN).match
_BEFORE_CONTACT = re.compile(f"(?<!{_HAN})({_HAN}{{2,4}})[ ,，:<(-]{{0,3}}\\Z")
_AFTER_CUE = re.compile(r"[ :是为叫]{0,3}[\"“「]?")

_INTRODUCTIONS = (
    "我叫|他叫|她叫|名叫|名字是|名字叫|姓名|收件人|收货人|寄件人|联系人|聯絡人|申请人|负责人|经办人|持卡人|投保人"
    "|审批人|收款人|付款人|户名|我姓|免贵姓"
)
_ROLES = (
    "客户|客戶|顾客|用户|员工|同事|患者|病人|学生|会员|乘客|旅客|业主|租户|司机|候选人|我是|尊敬的|亲爱的|联系|通知"
    "|转告|寄给|发给|转给"
    "|交给|退给|妻子|丈夫|儿子|女儿|父亲|母亲"
)
_JOBS = "老师|老師|医生|醫生|经理|經理|主任|教授|律师|师傅|同学|博士|总监|老板|阿姨|总"
_AFTER_A_NAME = (
    "的订单|的电话|的手机|的地址|的邮箱|的账户|的账号|的快递|的余额|的工资|的退款|退款|来电|打电话|发邮件|发短信"
)
_CUES = [
    (cue, cues) for cues in (_INTRODUCTIONS, _ROLES, CHINESE_TITLES, _JOBS, _AFTER_A_NAME) for cue in cues.split("|")
]
_BEGINS_PHRASE = re.compile(f"(?<!{_HAN})|(?<=[给把为帮查询看下找和与是改])")
_CUE_SEARCH = AhoCorasick([cue for cue, _ in _CUES], MatchKind.LeftmostLongest)
_NOT_A_TITLE = re.compile("(?<=康)师傅|先生[成产效]|总(?!监)[数额计共结统部体是量价和理督裁长面人分公书队的]")

_COUNT = r" ?(?:[0-9A-Za-z]{1,5}(?:-[0-9]{1,4}){0,3}|[零〇一二三四五六七八九十百]{1,5}) ?"
_NUMBER_SIGN = "[号號](?![线線文令]|出口)"
_DOOR = f"号楼|號樓|号院|{_NUMBER_SIGN}|门(?=[0-9])|[弄巷栋棟幢座塔室楼樓层層户组]|单元|單元"
_ESTATES = "小区|大厦|大廈|花园|花園|公寓|广场|廣場|家园|新村|大楼|大樓|园区|产业园|科技园|中心|苑"
# It begins with a set of characters, which is several times quicker to search for than a choice of words.
_NUMBERED = re.compile(
    rf"[路街巷弄道村里屯同区{''.join(estate[-1] for estate in _ESTATES.split('|'))}]"
    rf"(?:(?:(?<=[路街巷弄道村里屯])"
    rf"|(?<=胡同))(?:[一二三四五六七八九十\d]段)?[东西南北甲乙丙]?{_COUNT}(?:{_NUMBER_SIGN}|[弄巷组])"
    rf"|(?<=[园里苑][一二三四五六七八九东西南北]区){_COUNT}号?楼"
    rf"|(?:{'|'.join(f'(?<={estate})' for estate in _ESTATES.split('|'))})"
    rf"(?:[一二三四五\d]期|[东西南北A-Z]区)?{_COUNT}(?:号楼|[栋棟幢座室]|单元))"
)
_DETAIL = re.compile(
    rf"[楼院樓]|[,，]?{_COUNT}(?:{_DOOR})|之[一二三四五\d]|[A-Z东西南北]区(?=[0-9])| ?(?:(?![的在是和与到，]){_HAN}"
    rf"|[A-Z]){{1,10}}?(?:{_ESTATES})(?:[一二三四五\d]期)?"
    rf"|(?:(?![的在是和与到于]){_HAN}|[A-Z]){{2,8}}(?={_COUNT}(?:号楼|[栋幢座]|单元))"
    r"|(?<=[元楼层栋幢座门]) ?[0-9]{1,4}(?:-[0-9]{1,4}){0,2}[A-Z]?(?![0-9元个件年月日点])"
)
_NOT_A_STREET = re.compile(
    "[线思链电网铁走一上套出道]路|[逛上]街|[知报频渠通轨赛跑难味管国省街]道|[这那哪公]里|数据中心"
)
_RUN_BACKWARDS = re.compile(rf"(?:{_HAN}| (?=[省市区县镇區縣鎮])|[0-9]{{1,2}}(?={_HAN})){{1,40}}")
_LEAD_IN = re.compile(
    "地址[是为在]?|住址[是为在]?|[位处]于|[改换][为成]|[寄发送运前]往|[寄送发搬]至|家住|现住|居住|地点"
    "|[在到是为的给从了去住寄送址请我]|(?<=[号室])[和与或及]"
)
_PROVINCE = re.compile(f"{MUNICIPALITIES}|{PROVINCES}|台湾|香港|澳门|[台臺][北中南]")
_DISTRICT = re.compile("[省市区县镇乡區縣鎮]")
_LONGEST_STREET_NAME = 7
_STREET_WORD = re.compile(f"[路街巷弄村号號栋幢室]|大道|胡同|单元|丁目|{_ESTATES}")


def find_chinese_names(text: str) -> Iterator[Span]:
    """Find the Chinese names that stand next to a title, a role or an introduction."""
    for index, start, end in _CUE_SEARCH.find_matches_as_indexes(text):
        cue, cues = _CUES[index]
        if cues in (CHINESE_TITLES, _JOBS):
            span = (
                None if _NOT_A_TITLE.match(text, start) else _name_before(text, start, is_sure=cues is CHINESE_TITLES)
            )
        elif cues is _AFTER_A_NAME:
            span = _common_name_before(text, start)
        else:
            link = _AFTER_CUE.match(text, end)
            span = chinese_name_at(text, link.end() if link else end, is_sure=cues is _INTRODUCTIONS)
            if cue.endswith("姓") and (surname := _SURNAME.match(text, end)):
                span = surname.span()
        if span:
            yield span


def chinese_name_at(text: str, start: int, *, is_sure: bool) -> Span | None:
    """Return the span of a Chinese name at `start`, or None. `is_sure` says that the words before announce a name."""
    surname = _SURNAME.match(text, start)
    if not surname or _WORDS_LIKE_NAMES.match(text, start):
        return None
    end = surname.end()
    while end < surname.end() + 2 and _IS_HAN(text, end) and not _NOT_IN_A_NAME.match(text, end):
        end += 1
    is_delimited = not _IS_HAN(text, end) or _NOT_IN_A_NAME.match(text, end)
    if end == surname.end() or _ORGANISATION.search(text[start + 1 : end + 2] + " "):
        return None
    if is_sure or surname["plain"]:
        return start, end
    is_likely = is_delimited and text[start] not in "于向" and _GIVEN_NAME.search(text, surname.end(), end)
    return (start, end) if is_likely else None


def chinese_name_before_contact(text: str, position: int) -> Span | None:
    """Find a Chinese name that stands alone before a phone number or an address."""
    match = _BEFORE_CONTACT.search(text, position - 8, position)
    return match.span(1) if match and is_chinese_name(match[1], Certainty.POSSIBLE) else None


def is_chinese_name(value: str, certainty: Certainty) -> bool:
    """Tell whether the whole of a field's value is a person's name in Chinese."""
    if _ORGANISATION.search(value) or _NO_NAME.match(value):
        return False
    if certainty is Certainty.SURE or (certainty is Certainty.LIKELY and "·" in value):
        return bool(_WHOLE_NAME.fullmatch(value))
    value = value.replace(" ", "")
    surname = _SURNAME.match(value)
    if not surname or not (surname["plain"] or certainty is Certainty.LIKELY) or value.endswith(tuple("省市区县州镇")):
        return False
    if certainty is Certainty.POSSIBLE and not _GIVEN_NAME.search(value, surname.end()):
        return False
    return chinese_name_at(value, 0, is_sure=True) == (0, len(value))


def _common_name_before(text: str, end: int) -> Span | None:
    """Return the span of a common Chinese surname and given name that begin a phrase and stop at `end`, or None."""
    for start in range(max(0, end - 4), end - 1):
        surname = _SURNAME.match(text, start)
        if surname and surname["plain"] and _GIVEN_NAME.fullmatch(text, surname.end(), end):
            is_name = _BEGINS_PHRASE.match(text, start) and not _WORDS_LIKE_NAMES.match(text, start)
            return (start, end) if is_name else None
    return None


def _name_before(text: str, end: int, *, is_sure: bool) -> Span | None:
    """Find the longest Chinese name that stops at `end`. A surname that is also a common word must begin a phrase."""
    for start in range(max(0, end - 4), end):
        surname = _SURNAME.match(text, start, end)
        if not surname or end - surname.end() > 2 or _WORDS_LIKE_NAMES.match(text, start, end):
            continue
        if start and _WORD_ENDING_IN_SURNAME.match(text, start - 1):
            continue
        if not all(_IS_HAN(text, at) and not _NOT_IN_A_NAME.match(text, at, end) for at in range(surname.end(), end)):
            continue
        begins_phrase = not start or not _IS_HAN(text, start - 1) or _NOT_IN_A_NAME.match(text, start - 1, start)
        is_alone = surname.end() == end
        if text[end] == "总" and not (is_alone and surname["plain"] and begins_phrase):
            continue
        if surname["plain"] or (is_alone and is_sure) or (begins_phrase and text[start] not in "于向"):
            return start, end
    return None


def find_chinese_addresses(text: str) -> Iterator[Span]:
    """Find each numbered street or estate, with the districts before it and the room after it."""
    done = 0
    while match := _NUMBERED.search(text, done):
        start, end = _address_start(text, done, match.start()), match.end()
        is_doubtful = start == match.start() or _NOT_A_STREET.match(text, match.start() - 1)
        if is_doubtful and not _DISTRICT.search(text, start, match.start()):
            done = end
            continue
        for _ in range(8):
            if detail := _DETAIL.match(text, end):
                end = detail.end()
        done = end
        yield start, end


def mentions_chinese_street(value: str) -> bool:
    return bool(_STREET_WORD.search(value))


def _address_start(text: str, floor: int, street_end: int) -> int:
    run = _RUN_BACKWARDS.match(text[max(floor, street_end - 41) : street_end][::-1])
    start = street_end - (run.end() if run else 0)
    for lead_in in _LEAD_IN.finditer(text, max(0, start), street_end - 1):
        start = lead_in.end()
    if not _DISTRICT.search(text, start, street_end):
        return max(start, street_end - _LONGEST_STREET_NAME)
    province = _PROVINCE.search(text, start, street_end)
    return province.start() if province and not _DISTRICT.search(text, start + 2, province.start()) else start
