"""Word lists, in lower case and without accents, for telling names of people and places from other words."""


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
    """acceptance access account accounts action active address admin administrator agent agreement aisle alert
    alerts amount analyst analytics anonymous answer api app appendix approval approved approver article assistant
    attn balance base batch bay benefits billing board bot browser budget build business buyer called cancel
    cancelled candidate card care cart case category cell center centre channel chapter chat churn class client
    clients closed cloud code colleague colleagues committee compliance config contact contacts content contract
    control copyright cost count credit customer customers dashboard data database date default delivery demo
    department description desk details developer device director dock document draft edition email employee
    employees engineer engineering enterprise entry error event example experience fax feedback field figure file
    finance folks form format friend friends gate general growth guest guests guide guys handbook help helpdesk
    history home hr id inbox index info input insights interface invalid invoice issue item items job journey key
    label lead legal level library license lifetime line list login loyalty madam mail manager manual marketing
    member members message method missing mobile mode model module name names network new newsletter note notes
    notice null number object office officer onboarding order orders output overview owner package paid parent
    parents part partner partners password patient pawl payment payroll pending phase phone plan platform policy
    portal premium price privacy process product products profile program project provider qty quality quantity query
    question queue reader receipt recipient record records ref reference refund region relations release report
    request required research resource resources response result revenue review rights role safety sales sample
    satisfaction section security sender server service services session settings shelf shipping sir sirs site size
    sku source staff stage standard status step stock storage store subject success summary supplier support survey
    system table task team tel telephone template terms test testing text ticket tier time title token tool total
    tracking training type unassigned undefined unknown update url user users value valued vendor version volume
    warehouse web website week workflow world wrong zone"""
)

ORGANISATIONS = word_set(
    """ab aerospace ag agency airlines airways associates association automotive bakery bank brands bv cafe capital
    chemicals clinic co college communications company construction consulting corp corporation cycles distribution
    distributors electric electronics energy enterprises exports financial foods foundation furniture global gmbh
    group hardware health healthcare holdings hospital hotel imports inc incorporated industrial industries institute
    insurance international kg labs limited llc llp logistics lp ltd machinery manufacturing market markets mbh media
    ministry motors networks nv ohg oy partners pharma pharmaceuticals pharmacy plastics plc pte pty restaurant
    retail sa sarl school software solutions spa srl store stores studio studios supermarket supplies supply systems
    technologies technology telecom textiles traders trading university ventures wholesale works"""
)

NOT_PEOPLE = word_set(
    """account admin administrator anonymous bot branch center centre char customer default deleted department desk
    false guest int integer name nan nil none null nvarchar office optional redacted required service services shop
    str string support system tbd team test text true unassigned undefined unknown user varchar warehouse"""
)
"""Words that appear in a name field when there is no person, and so are not masked."""

PARTICLES = word_set("al bin bint da das de dei del della den der di dos du el ibn la le ten ter van von y zu")
"""Words that are written in lower case between the parts of a name."""

GIVEN_NAMES = word_set(
    """aaron abdul abdullah abigail adam adrian adriana agnes ahmad ahmed aiden aisha alan albert alberto alejandra
    alejandro alessandro alex alexander alexandra alexei alexis alfred ali alice alicia alison alistair allison
    alyssa amanda amelia amina amir amit amy ana ananya anders andre andrea andreas andrew andy angela angelika anil
    anita anja ann anna anne annie annika anthony antoine anton antonio arjun arthur arun ashley ayesha barbara barry
    beatriz becky ben benjamin bernard bernd beth bethany betty bianca birgit bjorn bob bonnie brad brandon brenda
    brett brian brittany bruce bruno bryan caitlin caleb callum cameron camille carl carla carlos carmen carol
    caroline carolyn carsten catherine cathy chad charles charlie cheryl chiara chloe chris christian christina
    christine christoph christopher ciara cindy claire clara claudia colin connor courtney craig cristina cynthia
    damian dan dana daniel daniela danielle danny darren dave david debbie deborah debra declan deepak denise dennis
    derek detlef diana diane diego dieter dimitri dirk divya dmitri dominic dominik donald donna doris dorothy doug
    douglas duncan dylan ed eduardo edward eileen elaine eleanor elena eleni elias elif elijah elizabeth elke ella
    ellen ellie emeka emilia emily emma emre eric erica erik erin esther ethan eugene eva evelyn fabian fabio faisal
    farah fatima felix fernando fiona florian frances francesca francesco francis francisco francois frank franz
    franziska fred freya gabriel gabriela gabriele gareth gary gavin gemma geoff george gerald gerhard gillian
    giovanni gisela giulia giuseppe glenn gloria gordon graham greg gregory guillermo gunter hamza hana hannah hans
    harold harry hassan heather heidi heike heinz helen helena helga helmut henrik henry hiroshi holger holly horst
    howard hugo hussein ian ibrahim igor imran ines ingrid ioana irene irina isaac isabel isabella isabelle ivan jack
    jackie jacob jacqueline jacques jake jakob james jamie jan jane janet janice jared jasmin jason javier jean
    jeanette jeff jeffrey jenna jennifer jenny jens jeremiah jeremy jerry jesse jessica jill jim jimmy joachim joan
    joanna joanne joao joe joel johan johann johanna johannes john johnny jon jonas jonathan jorg jorge jose josef
    joseph josh joshua joyce juan judith judy julia julian julie julio jurgen justin kai karen karim karin karl
    katarzyna kate katharina katherine kathleen kathrin kathryn kathy katie katja katrin kayla keith kelly ken kenji
    kenneth kerstin kevin khalid kieran kim kimberly kirsten kirsty klaus kristin kristina krzysztof kurt kwame kyle
    larry lars laura lauren laurent lawrence leah leila lena leo leon leonie lesley leslie liam linda lindsay lisa
    liz lorenzo lori lorraine louis louise luca lucas lucia lucy luis lukas luke lydia lynn madeleine magdalena
    malcolm manfred manuel manuela marc marcel marco marcus marek margaret maria mariam mariana marie marilyn marina
    mario marion mark marko markus marta martha martin mary mateo mathias matt matteo matthew matthias maureen
    maximilian maya megan mehmet mei melanie melinda melissa meredith mia michael michaela michel michelle miguel
    mike mikhail miriam mitchell mohamed mohammad mohammed molly monica monika moritz muhammad mustafa nadia nancy
    naomi natalia natalie natasha nathalie nathan nathaniel neha neil niamh nicholas nick nicola nicolas nicole nigel
    nikhil niklas nils nina noah nora norbert norman oleg olga oliver olivia omar oscar owen pablo pamela paolo
    patrice patricia patrick paul paula pauline pavel pawel pedro peter petra phil philip philippe phillip pierre
    piotr pooja priya rachel rafael rahul rainer raj rajesh ralf ralph ramesh randy raul ravi raymond rebecca regina
    renate renee rhys ricardo richard rick rita rob robert roberto robin rodrigo roger rohan rohit rolf ron ronald
    rosa ross roy russell ruth ryan sabine sabrina sally salma sam samantha samir samuel sandeep sandra sanjay sara
    sarah sascha scott sean sebastian sergei sergio shannon sharon shaun shawn sheila shirley silvia simon simone
    siobhan sofia sonia sonja sophia sophie stacey stefan stefanie stephanie stephen steve steven stuart sue sunil
    suresh susan susanne suzanne sven svetlana sylvia takashi tamara tanja tanya tara tariq tatiana ted teresa terry
    theresa thomas thorsten tim timothy tina tobias todd tom tomas tomasz tony torsten tracy travis trevor tyler
    ulrich ulrike ursula ute uwe valerie vanessa vera veronica victor vijay vikram vincent vivek vladimir walter
    wayne wendy werner william wolfgang xavier yasmin youssef yuki yusuf yvonne zachary zainab zoe
    chen huang li liu nguyen wang wei wu xu yang zhang zhao zhou zhu"""
)
"""Common given names, and family names that come first. A word is never masked only for being in this list."""

NAMESAKES = frozenset(
    name.replace("_", " ")
    for name in word_set(
        """alexander_mcqueen ann_arbor ann_taylor ben_nevis ben_sherman calvin_klein carl_zeiss charles_schwab
        christian_dior dan_murphy david_jones edward_jones elizabeth_arden ernst_young ethan_allen fred_perry
        goldman_sachs harry_potter hugo_boss jack_daniel jack_daniels jack_wolfskin jim_beam jimmy_choo john_deere
        john_lewis kate_spade kenneth_cole laura_ashley louis_vuitton marc_jacobs mary_kay michael_kors morgan_stanley
        oliver_wyman paul_mitchell philip_morris pierre_cardin ralph_lauren raymond_james robert_bosch robert_half
        russell_hobbs sara_lee steve_madden ted_baker thomas_cook tim_hortons tom_ford tom_tailor tommy_hilfiger
        vera_wang wells_fargo william_hill"""
    )
)
"""Brands and places that read like a person's name. They are masked only after a title or in a name field."""

NOT_SURNAMES = word_set(
    """africa airport america asia city county europe falls harbor harbour heights island islands kingdom pacific
    springs states valley
    armchair backpack bag bed bench blouse bookcase boots bracelet cabinet cardigan chair coat collection dress dresser
    earrings express hoodie jacket jeans kit lamp mattress mirror mug necklace pants plus pro rug sandals set shirt
    shoes sideboard skirt sneakers sofa stool sweater tee tote trousers vase wallet wardrobe watch"""
)
"""The last word of a place or a product that is named like a person, such as Alice Springs or Oliver Armchair."""

_ORDINARY = GRAMMAR | BUSINESS


def is_ordinary(word: str) -> bool:
    """Tell whether a word is too common in other uses to be taken for part of a name."""
    word = word.lower().rstrip(".")
    return word in _ORDINARY or (len(word) > 7 and word.endswith(("tion", "tions", "ment", "ments", "ness", "ity")))
