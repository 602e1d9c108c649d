import random

import pytest

from fastlbp.datasets.dataset import load_dataset
from fastlbp.datasets.manifest import read_manifest
from fastlbp.errors import InputError

CLEAN = "path,identity,session,side\né/a 1.png,001,1,left\nb/2.png,1,2,right\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "list.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return [None if column is None else list(column) for column in read_manifest(path, **options)[:4]]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\").replace("left", "L").replace("right", "Right"),
        CLEAN.replace("path,identity,session,side", '"File Name",LABEL,Session,Hand'),
        "Subject list, spring\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("\n", ";;\n"),
        CLEAN.replace("path,identity,session,side", "imageName,subject_id,session_no,palm").replace("1,2,r", "1,2,R"),
        CLEAN.replace("path,identity,session,side", "scan,Participant ID,visit,which hand"),
        CLEAN.replace("left", "ｌｅｆｔ"),
        CLEAN + CLEAN.splitlines()[0],
        '"path" "id" "session" "side" "age"\n"1" "é/a 1.png" "001" 1 "left" 30\n"2" "b/2.png" "1" 2 "right" 41\n',
    ],
)
def test_saved_forms_read_alike(read, text):
    assert read(text) == [["é/a 1.png", "b/2.png"], ["001_left", "1_right"], ["1", "2"], ["left", "right"]]


@pytest.mark.parametrize("gap", [" ", "\t", ",", "; ", "   "])
@pytest.mark.parametrize("title", ["", "Training images\n", "path label\n"])
def test_path_label_lists(read, gap, title):
    text = f"{title}./my hands/a.BMP{gap}007\n\n/data/b.png{gap}7 \n"
    assert read(text) == [["my hands/a.BMP", "/data/b.png"], ["007", "7"], None, None]


@pytest.mark.parametrize(
    ("header", "rows", "labels"),
    [
        ("id,aspectOfHand", "1,palmar left|1,dorsal left|1,palmar right", "1_left_palmar 1_left_dorsal 1_right_palmar"),
        ("id,Left/Right", "1,L|1,r|2,Left hand", "1_left 1_right 2_left"),
        ("id,hand,finger", "1,L,index|1,L,Ring finger", "1_left_index 1_left_ring"),
        ("id,hand,side", "1,L,palm|1,R,back", "1_left_palmar 1_right_dorsal"),
        ("id,finger", "1,2|1,2|1,3", "1_2 1_2 1_3"),
        ("id,finger", "1,L1|1,L1|1,L2|1,R1", "1_left_L1 1_left_L1 1_left_L2 1_right_R1"),
        ("subject,palm_id", "a,1|a,1|a,2|b,1", "a_1 a_1 a_2 b_1"),
        ("subject,is_left", "a,0|a,0|a,1", "a_0 a_0 a_1"),
        ("subject,finger_id", "a,1|b,1", "a b"),
        ("id,illumination,device,pose", "1,left,front,L|1,right,back,R|2,left,front,L", "1 1 2"),
        ("id,light_side,hand_pose", "1,left,palm|1,right,back", "1 1"),
        ("id,user_id", "1,a|2,a|3,b", "a a b"),
        ("label,subject", "0,a|0,a|1,b", "0 0 1"),
        ("label,name", "0,a|0,b", "0 0"),
        ("id,handedness,size,camera", "1,left,L,left|1,left,M,right|2,right,L,left", "1 1 2"),
        ("id,notes", "1,left|1,|1,right|2,|2,blurred", "1 1 1 2 2"),
        ("id,side,pose", "1,L,left|1,L,right|1,R,left", "1_left 1_left 1_right"),
        ("id", "C3|c3|\u00a0c3 |7|7.0|07", "C3 C3 C3 7 7 07"),
    ],
)
def test_identities(read, header, rows, labels):
    lines = [f"{row},{k}.png" for k, row in enumerate(rows.split("|"))]
    assert read("\n".join([f"{header},file_name", *lines]))[1] == labels.split()


def test_spellings_of_a_session_are_one(read):
    assert read("id,session\na,01\na,1\na,1.0\na,S1\na,10", need_paths=False)[2] == ["1", "1", "1", "1", "10"]


def test_labels_that_may_be_slips_are_named(read, caplog):
    read("a.png C3\nb.png c3\nc.png 01\nd.png 1")
    assert "as one: C3 and c3" in caplog.text and "different identities: 01 and 1" in caplog.text


def test_an_ignored_column_of_sides_is_named(read, caplog):
    assert read("path,id,x\na.png,1,left\nb.png,1,right")[1] == ["1", "1"]
    assert "The column x is ignored" in caplog.text


@pytest.mark.parametrize(("stored", "typed"), [("Zoë", "Zoe\u0308"), ("Zoe\u0308", "Zoë")])
def test_paths_and_patterns_match_files_in_either_unicode_form(tmp_path, stored, typed):
    for name in (stored, "Zoe"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.png").touch()
    (tmp_path / "list.csv").write_text(f"path,id\n{typed}/{typed}.png,{typed}", "utf-8")
    data = load_dataset(tmp_path / "list.csv")
    assert data.paths[0].is_file() and data.labels.tolist() == ["Zoë"]
    assert load_dataset(tmp_path, pattern=r"(?P<identity>\w+)/").labels.tolist() == ["Zoe", "Zoë"]
    assert load_dataset(tmp_path, pattern=typed).labels.tolist() == ["Zoë"]


def test_a_path_is_preferred_to_its_own_file_name(read):
    assert read("image,filename,filepath,label\n7,a.png,x/a.png,1")[0] == ["x/a.png"]


@pytest.fixture
def root_of(tmp_path, monkeypatch):
    def root_of(*folders):
        for folder in ("project/data", "work", *(f"{folder}/rois" for folder in folders)):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for folder in folders:
            (tmp_path / folder / "rois/a.png").touch()
        (tmp_path / "project/data/train.txt").write_text("./rois/a.png 1")
        monkeypatch.chdir(tmp_path / "work")
        return load_dataset("../project/data/train.txt").root.relative_to(tmp_path).as_posix()

    return root_of


@pytest.mark.parametrize("folder", ["project/data", "project", ".", "work", "project/data/Hands"])
def test_paths_start_where_the_files_are(root_of, folder):
    assert root_of(folder) == folder


def test_the_manifests_own_folder_comes_first(root_of):
    assert root_of("project/data", "project") == "project/data"


@pytest.mark.parametrize(
    ("folders", "cause"), [(["project", "work"], "any of .*project, .*work"), ([], "no such files")]
)
def test_an_unknown_start_is_refused(root_of, folders, cause):
    with pytest.raises(InputError, match=cause):
        root_of(*folders)


def test_labels_without_paths(read):
    assert read("identity;session\n01;a\n01;b", need_paths=False) == [None, ["01", "01"], ["a", "b"], None]
    assert read("Label\nann\nbo", need_paths=False)[1] == ["ann", "bo"]
    assert read("Participant ID\nann\nbo", need_paths=False)[1] == ["ann", "bo"]
    assert read("label;\nann;\nbo;", need_paths=False)[1] == ["ann", "bo"]
    assert read("0\n0\n1\n", need_paths=False)[1] == ["0", "0", "1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no images"),
        ("path,identity\n", "no images"),
        ("path,who\na.png,1,2", "no header names"),
        ("a.png 1\nb.png\n", "line 2"),
        ("a.png 1 2\n", "line 1"),
        ("path,id,label\na.png,1,2", "id, label could each be the identity"),
        ("path,identity\na.png,\n", "line 2 has no identity"),
        ("path,identity\na.png,Smith, J\n", "line 2 has 3 cells"),
        ('path,identity\na.png,"1\nb.png,2\n', "quote"),
        ("path,identity\na.png,1\n./a.png,2", "lines 2 and 3 both list a.png"),
        (CLEAN.replace("left", "0"), "side must be"),
        (CLEAN.replace(",2,", ",,"), "line 3 has no session"),
        (CLEAN.replace(",2,", ",01/02/2024,"), "YYYY-MM-DD"),
        ("path,id,palm\na.png,1,left\nb.png,1,right\nc.png,2,", "line 4 has no palm"),
        ("path,id,lr\na.png,1,left\nb.png,1,right\nc.png,2,both", "line 4: the lr must be left"),
        ("path,subject,label\na.png,1,left\nb.png,1,right", "subject, label could each be the identity"),
        ('path,id,notes\na.png,1,"wet\nb.png,2,\nc.png,3,"dry"\n', "quote is left open on line 2"),
        ("path,id\né.png,1\ne\u0301.png,2", "lines 2 and 3 both list"),
        pytest.param("path,id\na.png," + "1" * 20_000, "line 2 has a cell of 20,000", id="a long cell"),
        pytest.param("a.png " * 20_000, "line 1", id="a long line"),
        ("path,id,hand,palm\na.png,1,R,left\nb.png,1,R,right", "hand, palm could each be the side"),
        ("path,id,palm\na.png,1,left\nb.png,1,other", "line 3: the palm must be left"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_faults_name_the_cause(read, text, cause):
    with pytest.raises(InputError, match=rf"list\.csv: .*{cause}"):
        read(text)


@pytest.mark.parametrize("need_paths", [True, False])
def test_mangled_manifests_are_read_or_refused(read, need_paths):
    rng = random.Random(0)
    loaded = 0
    for _ in range(400):
        text = list(rng.choice([CLEAN, "a.png 1\nb.png 2\n"]))
        for _ in range(rng.randint(1, 4)):
            text[rng.randrange(len(text))] = rng.choice(["", *',;\t"\n\r \0\\.\u2028\x0c'])
        try:
            columns = read("".join(text), need_paths=need_paths)
        except InputError:
            continue
        loaded += 1
        assert len({len(column) for column in columns if column}) == 1 and all(columns[1])
    assert loaded > 20


@pytest.mark.parametrize("row", ["b.png,7 # blurred,1", "b.png,7,1 #again"])
def test_a_comment_after_a_cell_is_refused(read, row):
    with pytest.raises(InputError, match=r"line 3.*comment"):
        read(f"path,identity,session\na.png,7,1\n{row}\n")
    assert read("path,identity\na.png,Subject #1\nb.png,Subject #2\n")[1] == ["Subject #1", "Subject #2"]
