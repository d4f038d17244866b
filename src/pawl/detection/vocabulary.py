"""Words that tell a person's name, or a place's, from other capitalised words. In lower case, without accents."""


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


GRAMMAR = word_set(
    """a about above across after again all along already also always am an and another any anyone are around as asap at
    back be because been before behind being below between both but by can cannot could did does done down during each
    either else even ever every everybody everyone few for from further get got had has have having hello her here hers
    hey hi him his how however i i'd i'll i'm i've if in inside instead into is it it's its just kindly last later let
    let's like many me more most much must my near need needs never next no none nor not nothing now of off ok okay on
    once one only onto or other our out outside over own per please same see shall she should since so some someone
    something sorry still such than thank thanks that that's the their them then there these they this those though
    three through to today tomorrow tonight too toward towards two under unless until up upon us very via vs was we
    we're were what when where whether which while who whom whose why with within without would yes yesterday yet you
    you're your yours regards welcome sincerely cheers dear best
    monday tuesday wednesday thursday friday saturday sunday january february march july september october november
    december feb apr aug sep sept oct nov dec und ist der das et est"""
)

BUSINESS = word_set(
    """access account accounts action active address admin administrator agent agreement aisle alert alerts amount
    analyst anonymous answer api app appendix approval approved approver article assistant attn balance base batch bay
    billing board bot browser budget build business buyer called cancel cancelled candidate card care cart case category
    cell center centre channel chapter chat class client clients closed cloud code colleague colleagues committee config
    contact contacts content contract control copyright cost count credit customer customers dashboard data database
    date default delivery demo department description desk details developer device director dock document draft edition
    email employee employees engineer engineering enterprise entry error event example experience fax feedback field
    figure file finance folks form format friend friends gate general guest guests guide guys help helpdesk history home
    hr id inbox index info input interface invalid invoice issue item items job key label lead legal level library
    license line list login madam mail manager manual marketing member members message method missing mobile mode model
    module name names network new newsletter note notes notice null number object office officer order orders output
    overview owner package paid parent parents part partner partners password patient pawl payment payroll pending phase
    phone plan platform policy portal premium price privacy process product products profile program project provider
    qty quality quantity query queue question reader receipt recipient record records ref reference refund region
    release report request required research resource resources response result review rights role sales sample
    satisfaction section security sender server service services session settings shelf shipping sir sirs site size sku
    source staff stage standard status step stock storage store subject success summary supplier support survey system
    table task team tel telephone template terms test text ticket tier time title token tool total tracking type
    unassigned undefined unknown update url user users valued value vendor version volume warehouse web website week
    workflow world wrong zone"""
)

ORGANISATIONS = word_set(
    """ab ag agency airlines airways associates association bank brands bv clinic co college company consulting corp
    corporation electronics energy enterprises foods foundation gmbh group holdings hospital hotel inc incorporated
    industries institute insurance international kg labs limited llc llp logistics lp ltd manufacturing media ministry
    motors nv oy partners pharma plc pte pty restaurant retail sa sarl school software solutions spa srl store studio
    studios supplies supply systems technologies technology traders trading university ventures"""
)

NOT_PEOPLE = word_set(
    """account admin administrator anonymous bot branch center centre customer default deleted department desk false
    guest name nan nil none null office redacted service services shop string support system tbd team test true
    unassigned undefined unknown user warehouse"""
)
"""What a field for a name holds where it holds no person."""

PARTICLES = word_set("al bin bint da das de dei del della den der di dos du el ibn la le ten ter van von y zu")
"""Written in lower case between the parts of a name."""

GIVEN_NAMES = word_set(
    """aaron abdul abigail adam adrian agnes ahmad ahmed aisha alan albert alberto alejandro alex alexander alexandra
    alexei alfred ali alice alicia alison amanda amelia amir amit amy ana anders andre andrea andreas andrew andy angela
    anil anita anja ann anna anne annie anthony antonio arjun arthur ashley barbara barry beatriz ben benjamin bernard
    beth betty bob bonnie brad brandon brenda brian bruce bruno camille carl carla carlos carmen carol caroline carolyn
    catherine cathy charles charlie cheryl chiara chloe chris christian christina christine christopher cindy claire
    clara claudia colin craig cynthia dan dana daniel daniela danielle danny dave david debbie deborah debra deepak
    denise dennis derek diana diane diego dieter dmitri donald donna doris dorothy doug douglas ed eduardo edward elena
    eleni elias elizabeth ella ellen emily emma eric erica erik erin ethan eugene eva evelyn farah fatima felix fernando
    fiona francesca francesco francisco francois frank fred gabriel gabriela gary george gerald giovanni giulia giuseppe
    gloria gordon graham greg gregory hana hannah hans harold harry hassan heather heidi helen helena helga henry
    hiroshi howard hugo ian ibrahim igor ines ingrid irene irina isaac isabel isabella ivan jack jacob jacqueline
    jacques jake james jamie jan jane janet janice jason javier jean jeff jeffrey jennifer jenny jens jeremy jerry jesse
    jessica jill jim joan joanna joanne joao joe johan johann johanna john jon jonas jonathan jorge jose joseph josh
    joshua joyce juan judith judy julia julian julie jurgen justin karen karl kate katherine kathleen kathy katie
    keith kelly ken kenji kenneth kevin kim kimberly klaus kyle larry lars laura lauren laurent lawrence leah leila lena
    leo leon liam linda lisa liz lori louis louise luca lucas lucia lucy luis lukas luke manuel marc marco marcus
    margaret maria marie marilyn mario mark marko markus marta martha martin mary matt matteo matthew matthias megan
    mehmet melanie melissa mia michael michel michelle miguel mike mohamed mohammad mohammed monica monika muhammad
    mustafa nadia nancy naomi natalia natalie natasha nathan neha neil nicholas nick nicolas nicole nina noah nora olga
    oliver olivia omar oscar pablo pamela paolo patricia patrick paul paula pavel pedro peter petra phil philip philippe
    pierre piotr pooja priya rachel rafael rahul raj rajesh ralph ravi raymond rebecca ricardo richard rick rita rob
    robert roberto roger ron ronald rosa roy russell ruth ryan sabine sally sam samantha samir samuel sandra sanjay sara
    sarah scott sean sebastian sergei sergio sharon shirley silvia simon sofia sophia sophie stefan stephanie stephen
    steve steven sue sunil susan susanne sven takashi tanya tara tatiana ted teresa terry theresa thomas tim timothy
    tina tobias todd tom tomas tony tracy tyler ursula valerie vanessa vera veronica victor vijay vikram vincent
    vladimir walter wayne wendy william wolfgang yuki yusuf yvonne zoe
    chen huang li liu nguyen wang wei wu xu yang zhang zhao zhou zhu"""
)
"""With the family names that are often written first. They settle a doubtful cue, and are never enough alone."""

_ORDINARY = GRAMMAR | BUSINESS


def is_ordinary(word: str) -> bool:
    """Whether a word is too common in other uses to be taken for part of a name."""
    word = word.lower().rstrip(".")
    return word in _ORDINARY or (len(word) > 7 and word.endswith(("tion", "tions", "ment", "ments", "ness", "ity")))
