"""Reading CSV files as other programs and spreadsheets save them."""

import os

import numpy as np
import pytest
from helpers import build_proposal_set

from deepbox_d2 import InputError, read_proposals, write_proposals
from deepbox_d2.proposals.reader import ProposalFiles
from deepbox_d2.proposals.types import ImageRef

BOXES = [[10.5, 20, 60, 70], [0, 0, 30, 40]]
IMAGES = [ImageRef(1, "a.jpg", 200, 100)]
COLUMNS = "image_id,x1,y1,x2,y2,score\n"


def read_image_boxes(tmp_path, text, format=None):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    return ProposalFiles(tmp_path / "a.csv", format).resolve_images(IMAGES, "images")[0].boxes


@pytest.mark.parametrize(
    "text",
    [
        "image_id;x1;y1;x2;y2;score\r\na;0;0;30;40;0,1\r\na;10,5;20;60;70;0,9\r\n",
        "sep=|\nimage_id|x1|y1|x2|y2\ra|10.5|20|60|70\ra|0|0|30|40",
        "Image ID\tX Min\tY Min\tX Max\tY Max\tConfidence\na\t0\t0\t30\t40\t0.1\na\t10.5\t20\t60\t70\t0.9\n",
        'Boxes, "final\n\n# exported today\nimage_id, x1, y1, x2, y2\n a , 10.5, 20, 60, 70\n"a", "0", 0, 30, 40\n',
        COLUMNS + 'a,"10,5",20,60,70,"0,9"\na,0,0,30,40,"0,125"\n',
        COLUMNS + "a,0,0,30,40,0.1,\n" + COLUMNS + "a,10.5,20,60,70,0.9,\n",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,cat,10.5,20,60,70\na.jpg,200,100,cat,0,0,30,40",
        "image,x1,y1,x2,y2,width,height\na,10.5,20,60,70,49.5,50\na,0,0,30,40,30,40\n",
        ",file,x,y,width,height,det_score\n0,a.jpg,0,0,30,40,0.1\n1,a.jpg,10.5,20,49.5,50,0.9\n",
        "bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "10.5,20,49.5,50,a.jpg,200,100\n0,0,30,40,a.jpg,200,100\n",
        "image_id,x_center,y_center,w,h\n1,35.25,45,49.5,50\n1,15,20,30,40\n",
        "ImageID,XMin,XMax,YMin,YMax\na,0.0525,0.3,0.2,0.7\na,0,0.15,0,0.4\n",
        "image_id,cx,cy,w,h\na,0.17625,0.45,0.2475,0.5\na,0.075,0.2,0.15,0.4\n",
        "# x0,y0,x1,y1,class\n10.5,20,60,70,cat\n0,0,30,40,cat\n",
    ],
)
def test_read_csv_returns_expected_boxes(tmp_path, text):
    np.testing.assert_allclose(read_image_boxes(tmp_path, text), BOXES, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "format", "message"),
    [
        (COLUMNS + "a,10,20,50,50,1\n", "coco", "implies the box layout xyxy, but the format coco"),
        (COLUMNS + 'a,10,20,"1,234",50,1\n', None, "'1,234' may be a decimal or a thousands separator"),
        ("image_id;x1;y1;x2;y2\na;10;20;1.234,5;50\n", None, "line 2: '1.234,5' has a thousands separator"),
        ("image_id;x1;y1;x2;y2\na;10,5;20;1.234;50\n", None, "may be a decimal or a thousands separator"),
        ("image_id,x1,y1,x2,y2,note\na,10,5,20,60,70,\n", None, "line 2: the row has more cells"),
        ("Title\n" + COLUMNS + "a,1,2,3,4,1\n,1,2,3,4,1\n", None, "line 4: the row has no image id"),
        (COLUMNS + "a,1,2,3,4,1\nTotal,1,2,3,4,1\n", None, "'Total', contains totals"),
        ("frame,x1,y1,x2,y2\n1,1,2,3,4\n2,1,2,3,4\n", None, "If one of frame identifies the image"),
        ("image_id,x1,y1,x2,y2,x3,y3,x4,y4,score\na,1,1,5,1,5,5,1,5,1\n", None, "rotated boxes"),
        ("image_id,x1,y1,x2,y2,score,Score\na,1,2,3,4,1,2\n", None, "several columns named score"),
        ("image_id,x1,y1,x2,y2,cls_score,box_score\na,1,2,3,4,1,2\n", None, "may be the score"),
        ("image_id,x,y,w,h\na,0.5,0.5,0.2,0.2\n", None, "normalized to .*cxcywh-normalized"),
        ("a,1,2,3,4,1\n", None, "no line names the coordinate columns"),
    ],
)
def test_read_csv_rejects_ambiguous_content(tmp_path, text, format, message):
    with pytest.raises(InputError, match=f"a.csv.*{message}"):
        read_image_boxes(tmp_path, text, format)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_read_csv_names_required_encoding(tmp_path, encoding):
    (tmp_path / "a.csv").write_text(COLUMNS + "café,1,2,3,4,1\n", encoding=encoding)
    with pytest.raises(InputError, match="a.csv: is not UTF-8"):
        read_proposals(tmp_path / "a.csv")


def test_read_csv_distinguishes_files_with_same_stem(tmp_path):
    (tmp_path / "a.csv").write_text("file,x1,y1,x2,y2\na.jpg,1,2,3,4\na.png,1,2,3,4\nb.png,1,2,3,4\n")
    assert [image.id for image in read_proposals(tmp_path / "a.csv").images] == ["a.jpg", "a.png", "b"]


def test_csv_round_trip_preserves_whitespace_in_names(tmp_path):
    images = [ImageRef(" a", " a.jpg"), ImageRef("a", "a.jpg"), ImageRef("a ", "a .jpg"), ImageRef(" b ")]
    write_proposals(tmp_path / "a.csv", build_proposal_set(images, [BOXES] * 4))
    assert read_proposals(tmp_path / "a.csv").images == images


@pytest.mark.parametrize(
    ("footer", "message"), [("Total,,400,200,3,10.5,20,90,110,1.5,", "contains totals"), ("```", "a single cell")]
)
def test_read_csv_rejects_footer_below_written_rows(tmp_path, footer, message):
    write_proposals(path := tmp_path / "a.csv", build_proposal_set([ImageRef("a", "a.jpg")], [BOXES]))
    path.write_text(path.read_text() + footer)
    with pytest.raises(InputError, match=message):
        read_proposals(path)


def test_write_csv_rejects_name_that_is_not_utf8(tmp_path):
    with pytest.raises(InputError, match="a.csv: cannot store the non-UTF-8 name"):
        write_proposals(tmp_path / "a.csv", build_proposal_set([ImageRef(os.fsdecode(b"caf\xe9"))], [BOXES]))


@pytest.mark.parametrize(
    "text",
    [
        "image_id,x1,y1,x2,y2,width\na,1,2,30,40,29\na,1,2,50,40,49\nb,,,,,\n",
        "image_id,x1,y1,x2,y2,width,height\na,1,2,30,40,29,38\na,1,2,50,40,49,38\nb,,,,,,\n",
    ],
)
def test_read_csv_does_not_use_box_size_as_image_size(tmp_path, text):
    (tmp_path / "p.csv").write_text(text)
    assert [(image.id, image.width, len(proposals)) for image, proposals in read_proposals(tmp_path / "p.csv")] == [
        ("a", 0, 2),
        ("b", 0, 0),
    ]
