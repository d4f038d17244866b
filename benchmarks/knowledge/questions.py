"""A made-up handbook, and questions about it. A model wrote both, and said which section answers which question."""

# ruff: noqa: E501 (one row for each section)

# fmt: off
ENGLISH = [
    # heading, text, a question in its words, a question in other words
    ("Annual leave", "Employees get 25 days of paid annual leave a year. Up to five unused days carry over until 31 March.", "How many days of annual leave do I get?", "What is my vacation allowance?"),
    ("Sickness", "Tell your manager before 10:00 on the first day of sickness. From the fourth day on you need a doctor's note.", "When do I need a doctor's note?", "I have the flu and cannot come in"),
    ("Parental leave", "Either parent may take 16 weeks at full pay within the child's first year.", "How long is parental leave?", "Time off after having a baby"),
    ("Lost devices", "Report a lost or stolen laptop to the service desk within one hour, so that it can be wiped.", "Who do I report a stolen laptop to?", "I left my computer on the train"),
    ("Hotels", "A hotel room may cost up to 180 a night in capital cities and 120 elsewhere. Breakfast is included in the limit.", "What may a hotel room cost?", "Spending cap for accommodation on a business trip"),
    ("Flights", "Book economy class. Business class is allowed on flights longer than eight hours.", "When is business class allowed?", "Can I upgrade my seat on a long plane journey?"),
    ("Expense claims", "Submit expense claims with receipts within 30 days. They are paid with the next salary.", "Deadline for expense claims", "How do I get reimbursed for something I bought?"),
    ("Remote work", "Staff may work remotely on three days a week. Working from abroad is limited to 20 days a year.", "How many days a week may I work remotely?", "Am I allowed to do my job from home?"),
    ("Gifts", "Gifts from suppliers worth more than 50 must be declined or handed to Compliance.", "Must I decline gifts from suppliers?", "A vendor sent me an expensive present"),
    ("Resignation", "The notice period is two months, or two weeks during probation. Give notice in writing.", "How long is the notice period?", "I want to quit my job"),
    ("Training", "Each employee has a yearly budget of 1,500 for courses, books and conferences.", "What is the budget for courses?", "Will the company pay for me to learn new skills?"),
    ("Parking", "The garage has 40 spaces, given out by lottery each quarter. Four have chargers.", "How are garage spaces given out?", "Where can I leave my car at the office?"),
    ("Overtime", "Overtime needs approval in advance, and is compensated at 150% or with time off.", "How is overtime compensated?", "Do I earn more for staying late?"),
    ("Phishing", "Forward suspicious messages with the Report button. Do not open their links or attachments.", "What do I do with suspicious messages?", "I got an email that looks like a scam"),
    ("Refunds", "Customers may return unused goods within 14 days for a full refund. Shipping is not refunded.", "Is shipping refunded?", "A buyer wants their money back"),
    ("Visitors", "Register visitors at reception a day ahead. They wear a badge and are escorted at all times.", "Do visitors wear a badge?", "Can I bring a guest into the building?"),
]
CHINESE = [
    ("试用期", "新员工试用期为三个月，期满前两周由直属上级进行转正评估。", "试用期有多长？", "入职多久能成为正式员工？"),
    ("婚假", "依法登记结婚的员工可享受十天婚假，须在领证后一年内休完。", "婚假有几天？", "办婚礼能请多长时间的假？"),
    ("餐补", "工作日每人每天发放餐补30元，随当月工资一并发放。", "餐补每天多少钱？", "公司管午饭吗？"),
    ("体检", "公司每年九月组织一次免费体检，家属可按团体价自费参加。", "体检在几月？", "单位会安排检查身体吗？"),
    ("公积金", "住房公积金按月工资的12%缴存，公司与个人各承担相同比例。", "公积金缴存比例是多少？", "买房方面有什么福利？"),
    ("印章管理", "使用公章须在系统中提交用印申请，经法务部审核后由行政部加盖。", "使用公章怎么申请？", "合同要盖章找谁？"),
    ("采购审批", "单笔采购金额超过五万元的，须取得三家供应商报价并报财务总监审批。", "采购超过五万元谁审批？", "买很贵的设备要走什么流程？"),
    ("年终奖", "年终奖根据绩效等级确定，为零至四个月工资，于春节前发放。", "年终奖什么时候发放？", "过年前有额外的奖金吗？"),
    ("考勤", "上班时间为九点，每月迟到三次以上的，取消当月全勤奖。", "迟到三次会怎样？", "早上来晚了有处罚吗？"),
    ("班车", "班车每天早上七点半从地铁站发车，晚上六点半从园区返回。", "班车几点发车？", "上下班有接送吗？"),
    ("会议室", "会议室通过日历预订，开始后十五分钟无人签到的将自动释放。", "会议室如何预订？", "想找个地方开会"),
    ("内部推荐", "员工推荐的候选人通过考察后，推荐人可获得五千元奖励。", "内部推荐奖励多少？", "介绍朋友来上班有好处吗？"),
    ("保密", "客户名单和源代码属于商业秘密，不得复制到个人网盘或私人邮箱。", "源代码可以复制到个人网盘吗？", "能把公司资料带回家存着吗？"),
    ("消防", "听到火警后从最近的楼梯撤离，到南门广场集合，禁止乘坐电梯。", "听到火警后在哪里集合？", "楼里着火了怎么办？"),
    ("发票", "客户付款后五个工作日内开具增值税专用发票，电子发票发送至预留邮箱。", "增值税专用发票多久开具？", "买家要报税凭证"),
    ("工牌", "工牌遗失的，应当天到行政部挂失，补办费用为20元。", "补办工牌的费用", "门禁卡丢了"),
]
# fmt: on

_FAULTS = ("The connection timed out", "The certificate has expired", "The disk is full", "The licence is missing")
_PARTS = ("轴承", "滤芯", "密封圈", "传感器")

# Sections that differ in little but a code, as in a catalogue.
ENGLISH_CODES = [
    (f"Error E-{n}", f"{_FAULTS[n % 4]} on the gateway. Follow runbook {n % 89}.", f"What does error E-{n} mean?")
    for n in range(4000, 4700, 7)
]
CHINESE_CODES = [
    (f"配件PX{n}", f"型号为PX{n}的{_PARTS[n % 4]}，保修期{n % 5 + 1}年。", f"PX{n}的保修期是多久？")
    for n in range(200, 900, 7)
]

UNANSWERED = {
    "English": [
        "Who won the World Cup in 2018?",
        "A recipe for lasagne",
        "How far away is the moon?",
        "Can I bring my dog to work?",
        "Do we get stock options?",
        "What is the dress code?",
        "Is there a gym discount?",
        "When was the company founded?",
    ],
    "Chinese": [
        "红烧肉怎么做？",
        "明天会下雨吗？",
        "珠穆朗玛峰有多高？",
        "可以带宠物上班吗？",
        "有没有股票期权？",
        "着装有什么要求？",
        "健身房有折扣吗？",
        "公司是哪一年成立的？",
    ],
}
