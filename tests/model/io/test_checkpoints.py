import geopandas
import pytest
import torch
import yaml

from tests.tiny_sam import shrink_sam, write_sam
from visadj_plugin.errors import InputError
from visadj_plugin.model.io.checkpoints import RECORD, build_head_record
from visadj_plugin.model.io.source import find_model
from visadj_plugin.model.io.upstream_config import UpstreamConfig
from visadj_plugin.model.network import RoadModel
from visadj_plugin.model.settings import HeadSettings, ModelSettings

HEADS = {
    "SAM-Road": HeadSettings(kind="toponet", line_features=False, transposed_mask=True, neighbours=16, reach=64),
    "SAM-Road++": HeadSettings(kind="toponet", transposed_mask=True, neighbours=16, reach=64),
    "visadj": HeadSettings(neighbours=5, layers=1, edge_width=32),
}
THRESHOLDS = {"ITSC_THRESHOLD": 0.04, "ROAD_THRESHOLD": 0.15, "TOPO_THRESHOLD": 0.35}


@pytest.fixture(autouse=True)
def use_tiny_sam(monkeypatch):
    shrink_sam(monkeypatch)


def write_checkpoint(path, kind="SAM-Road++", change=lambda content: None):
    torch.manual_seed(0)
    components = {"encoder": {"name": "sam-vit-b", "either_band_order": False}, "decoder": {"kind": "sam-road"}}
    model = RoadModel(ModelSettings(window=256, head=HEADS[kind], **components))
    head = "topo_net.head." if kind == "visadj" else "topo_net."
    weights = {}
    for prefix, part in {"image_encoder.": model.encoder.backbone, "map_decoder.": model.decoder.layers}.items():
        weights |= part.state_dict(prefix=prefix)
    content = {"state_dict": weights | model.head.state_dict(prefix=head)}
    content |= build_head_record(HEADS[kind], UpstreamConfig(**THRESHOLDS)) if kind == "visadj" else {}
    change(content)
    torch.save(content, path)
    path.with_suffix(".yaml").write_text(yaml.safe_dump(THRESHOLDS))
    return model


@pytest.mark.parametrize("kind", HEADS)
def test_find_model_infers_architecture_from_checkpoint(tmp_path, kind):
    written = write_checkpoint(tmp_path / "model.ckpt", kind)
    source = find_model(tmp_path / "model.ckpt", tmp_path / "model.yaml")
    settings = source.settings
    assert (settings.window, settings.resolution, settings.head) == (256, 1, HEADS[kind])
    assert (settings.thresholds.junction, settings.thresholds.road, settings.thresholds.edge) == (0.04, 0.15, 0.35)
    torch.testing.assert_close(source.load_model().state_dict(), written.state_dict())


def test_load_checkpoint_merges_lora_into_query_and_value(tmp_path):
    def add_lora_weights(content):
        for part, scale in (("q", 1.0), ("v", 3.0)):
            content["state_dict"][f"image_encoder.blocks.0.attn.qkv.linear_a_{part}.weight"] = torch.ones(2, 16)
            content["state_dict"][f"image_encoder.blocks.0.attn.qkv.linear_b_{part}.weight"] = torch.ones(16, 2) * scale

    models = (
        write_checkpoint(tmp_path / "lora.ckpt", change=add_lora_weights),
        find_model(tmp_path / "lora.ckpt", tmp_path / "lora.yaml").load_model(),
    )
    before, after = (model.encoder.backbone.blocks[0].attn.qkv.weight for model in models)
    assert (after - before).reshape(3, -1).mean(dim=1).tolist() == pytest.approx([2, 0, 6])


@pytest.mark.parametrize("kind", HEADS)
def test_extract_applies_thresholds_from_checkpoint_config(visadj, town, tmp_path, kind):
    write_checkpoint(checkpoint := tmp_path / "model.ckpt", kind)
    config, counts = tmp_path / "config.yaml", []
    for edge in (0, 1):
        config.write_text(
            f"ITSC_THRESHOLD: 1\nROAD_THRESHOLD: 0\nROAD_NMS_RADIUS: 40\nTOPO_THRESHOLD: {edge}\nBASE_LR: 1\n"
        )
        output = tmp_path / f"{edge}.gpkg"
        result = visadj("extract", town / "town.tif", "-o", output, "--model", checkpoint, "--model-config", config)
        assert result.exit_code == 0, result.stderr
        counts.append(len(geopandas.read_file(output)))
    assert counts[0] > 20 and counts[1] == 0


def build_key_remover(part):
    return lambda content: [content["state_dict"].pop(key) for key in list(content["state_dict"]) if part in key]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (build_key_remover("topo_net"), "plain SAM checkpoint"),
        (build_key_remover("map_decoder"), "USE_SAM_DECODER"),
        (build_key_remover("pos_embed"), "an encoder other than"),
        (build_key_remover("neck"), "its layers are not those of"),
        (lambda content: content.pop(RECORD), "has no head record"),
        (lambda content: content[RECORD].update(format_version=99), "from a later release"),
        (lambda content: content[RECORD].update(head=3), "is corrupt"),
        (lambda content: content.update(state_dict=3), "contains no image_encoder"),
        (lambda content: content.update(code=print), "could run code"),
        (lambda content: content["state_dict"]["map_decoder.0.bias"].fill_(torch.nan), "NaN or infinite"),
    ],
)
def test_find_model_reports_cause_for_unsupported_checkpoint(tmp_path, change, message):
    write_checkpoint(tmp_path / "model.ckpt", "visadj", change)
    with pytest.raises(InputError, match=message):
        find_model(tmp_path / "model.ckpt").load_model()


def test_extract_with_truncated_or_plain_sam_checkpoint_exits_2(visadj, town, tmp_path):
    write_checkpoint(truncated := tmp_path / "truncated.ckpt")
    truncated.write_bytes(truncated.read_bytes()[:100_000])
    for model, message in (
        (truncated, "is truncated"),
        (write_sam(tmp_path / "sam.safetensors"), "plain SAM checkpoint"),
    ):
        result = visadj("extract", town / "town.tif", "-o", tmp_path / "roads.gpkg", "--model", model)
        assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("PATCH_SIZE: 512", "was trained at 256"),
        ("ROAD_THRESHOLD: 40", "'ROAD_THRESHOLD'"),
        ("TOPONET_VERSION: no_offset", "no_offset"),
        ("steps: 3", "none of SAM-Road's keys"),
        ("a: [", "is not YAML"),
    ],
)
def test_find_model_reports_cause_for_invalid_config(tmp_path, text, message):
    write_checkpoint(tmp_path / "model.ckpt", "visadj")
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        find_model(tmp_path / "model.ckpt", tmp_path / "config.yaml")


def test_find_model_uses_stored_thresholds_unless_config_overrides_them(tmp_path):
    write_checkpoint(path := tmp_path / "model.ckpt", "visadj")
    (config := tmp_path / "config.yaml").write_text("ROAD_THRESHOLD: 0.5")
    stored, overridden = (source.settings.thresholds for source in (find_model(path), find_model(path, config)))
    assert (stored.junction, stored.road, overridden.junction, overridden.road) == (0.04, 0.15, 0.04, 0.5)


def test_find_model_without_stored_thresholds_requires_complete_config(tmp_path):
    write_checkpoint(path := tmp_path / "model.ckpt")
    with pytest.raises(InputError, match="--model-config"):
        find_model(path)
    (config := tmp_path / "config.yaml").write_text("ROAD_THRESHOLD: 0.5")
    with pytest.raises(InputError, match="'TOPO_THRESHOLD': Field required"):
        find_model(path, config)
