"""The five sources' claims, each with the recorded experiment that tests it.

A record is a result stored as a JSON file. A method's control is the baseline that it is compared with: a linear probe
on the same backbone. The global feature is the backbone's feature vector of the whole image. Points are percentage
points.
"""

from collections.abc import Iterator, Sequence

from scene_lib.checked import Checked, format_table
from scene_lib.evaluation import studies
from scene_lib.evaluation.claims import POSITIVE_RANGE, Claim, Effect, Judgement, get_approximate_range
from scene_lib.evaluation.comparison import recorded_results
from scene_lib.evaluation.intervals import Estimate
from scene_lib.evaluation.studies import read_recorded_ablations, read_recorded_modalities, recorded_study
from scene_lib.methods.registry import list_methods

SOURCES = {
    "Survey": "zeng2021",
    "Review": "guo2017thesis",
    "RSBR": "guo2021",
    "GIST slides": "gistslides",
    "Depth slides": "ciubotariu2021",
}


def recorded_claims() -> list[Claim]:
    """Build the sources' claims from the committed records.

    A claim is tested on Scene15 if it has records there, because those confidence intervals are the narrowest.

    Returns
    -------
    list[Claim]
        The claims in table order. A claim that could not be tested has no effects.
    """
    return [
        *_build_representation_claims(),
        *_build_encoding_claims(),
        *_build_depth_claims(),
        *_build_review_and_slide_claims(),
    ]


def _format_family_name(family: str) -> str:
    return family.capitalize().replace("lly-", "lly ")


def _build_representation_claims() -> Iterator[Claim]:
    scene15 = recorded_results(dataset="scene15")
    pairs = scene15.with_controls()
    for family in ("spatially-invariant", "multi-layer", "semantic"):
        yield Claim(
            f"{_format_family_name(family)} features beat the global one",
            "Survey 4.1",
            "The family's mean lead over its controls"
            + (". Many of these methods read a larger picture, which helps by itself") * (family != "multi-layer"),
            [Effect.of(*(pairs[name] for name in list_methods(family)))],
        )
    with_global, without_global = (
        recorded_study("with-global", "nyud2"),
        recorded_results(studies.LOCAL_ONLY_METHODS, "nyud2"),
    )
    yield Claim(
        "Adding the global feature always helps",
        "Survey 4.1, Table III",
        f"Each of {len(studies.LOCAL_ONLY_METHODS)} methods with it and without",
        [Effect.of((with_global.where(name)[0], without_global[name])) for name in studies.LOCAL_ONLY_METHODS],
    )
    large_input_probe, _ = read_recorded_ablations("semantic", "scene15")["448 pixels for 224"]
    for family in ("spatially-invariant", "semantic"):
        members = (scene15[name] for name in list_methods(family))
        yield Claim(
            f"{_format_family_name(family)} features beat the global one of a large picture",
            "Survey 4.1",
            "The mean lead of those on ResNet-18 alone over its probe at 448 pixels",
            [
                Effect.of(
                    *(
                        (result, large_input_probe)
                        for result in members
                        if result.backbone == large_input_probe.backbone
                    )
                )
            ],
        )
    probes = {result.backbone: result for result in recorded_study("backbones", "scene15")}
    depth_effect = Effect.of((probes["resnet50"], probes["resnet18"]))
    yield Claim(
        "A deeper network does better",
        "Survey 3.1.1",
        "Probes on ResNet-50, which is wider too, and ResNet-18",
        [depth_effect],
    )
    yield Claim("Pre-training on Places beats ImageNet", "Survey 3.1.1", "No Places weights could be had")
    frozen = min(
        recorded_study("training-size", "scene15").where("imagenet-cnn"), key=lambda result: len(result.labels)
    )
    (fine_tuned,) = (
        result for result in recorded_study("training-size").where("fine-tuned-cnn") if result.is_paired_with(frozen)
    )
    yield Claim(
        "Fine-tuning on little data can hurt",
        "Survey 3.1.2",
        f"Frozen against fine-tuned, {min(studies.TRAINING_SIZES)} images a class",
        [Effect.of((frozen, fine_tuned))],
    )
    (all_blocks,) = recorded_study("layers", "scene15").where(blocks="all")
    selection_effect = Effect.of((scene15["dag-cnn"], all_blocks))
    yield Claim(
        "Using all layers overfits", "Survey 3.2.4", "`dag-cnn`'s chosen blocks against all nine", [selection_effect]
    )
    fusion_results = {(result.overrides.get("fusion", "scores"), result.overrides.get("rule", "product")): result
             for result in (scene15["g-ms2f"], *recorded_study("fusion", "scene15"))}  # fmt: skip
    for fusion in ("scores", "features"):
        rule_effect = Effect.of((fusion_results[fusion, "product"], fusion_results[fusion, "sum"]))
        yield Claim(f"Product beats sum, for {fusion}", "Survey 3.2.4", "The two rules in `g-ms2f`", [rule_effect])
    yield Claim(
        "Score fusion beats feature fusion",
        "Survey 3.2.4",
        "The product of three frozen stages' scores against their features joined, added or multiplied. "
        "The paper trains end to end",
        [
            Effect.of((fusion_results["scores", "product"], result))
            for (fusion, _), result in fusion_results.items()
            if fusion == "features"
        ],
    )
    yield Claim(
        "Crops add 3.4 points on Scene15",
        "Survey 4.1, Table II",
        "`ftotlm-aug` against `ftotlm`",
        [Effect.of((scene15["ftotlm-aug"], scene15["ftotlm"]))],
        get_approximate_range(3.4),
    )
    context_ablations = read_recorded_ablations("context", "scene15")
    yield Claim(
        "Context among regions helps",
        "Survey 4.1",
        "`m2m-bilstm` and `lgn` with their context and without",
        [Effect.of(context_ablations["m2m-bilstm: sequence"], context_ablations["lgn: both graphs"])],
    )


def _build_encoding_claims() -> Iterator[Claim]:
    *earlier_stages, last_stage = (
        recorded_study("encoded-layers").where(source=f"stage:{stage}")[0] for stage in range(1, 5)
    )
    yield Claim(
        "The last conv layer encodes best",
        "Survey 3.3.1",
        "Fisher vectors of the last stage against each other stage",
        [Effect.of((last_stage, result)) for result in earlier_stages],
    )
    study = recorded_study("encodings", "scene15")
    yield Claim(
        "Encoding in probability space wins",
        "Survey 3.3.1",
        "`sfv` against the Fisher vector of the same patches' features",
        [Effect.of((study["sfv"], study.where("local-encoding", source="patches", encoding="fisher")[0]))],
    )
    small_mixture, large_mixture = (
        recorded_study("components").where(dimensions=128, components=component_count)[0]
        for component_count in (2, 128)
    )
    yield Claim(
        "More Gaussians help, slowly",
        "Survey 3.3.1",
        "128 against 2",
        [Effect.of((large_mixture, small_mixture))],
        (0, 4),
    )
    runs = [recorded_study("robustness", f"scene15 {warp}") for warp in studies.WARPS]
    unwarped, *warped = ((run.where(encoding="fisher")[0], run.where(encoding="ordered")[0]) for run in runs)
    yield Claim(
        "Orderless features are more robust",
        "Survey 3.2.2",
        "How much more a Fisher vector leads the ordered map when test images are shifted, enlarged or turned",
        [Effect.of(*warped) - Effect.of(unwarped)],
    )


def _build_depth_claims() -> Iterator[Claim]:
    runs = read_recorded_modalities("nyud2")
    yield Claim(
        "Depth adds about ten points",
        "Survey 4.2, Table V",
        f"Both modalities against colour, the mean of {len(runs)} methods",
        [Effect.of(*((rgbd, rgb) for rgb, _, rgbd in runs.values()))],
        get_approximate_range(10),
    )
    yield Claim(
        "A depth network from scratch beats a fine-tuned one",
        "Survey 4.2",
        "`dcnn` against `depth-fine-tuned`, on depth alone",
        [Effect.of((runs["dcnn"][1], runs["depth-fine-tuned"][1]))],
    )
    yield Claim(
        "Learned fusion beats concatenation",
        "Survey 4.2",
        "`df2net`, `kfs` and `msn` against `rgbd-concat`",
        [Effect.of(*((runs[name][2], runs["rgbd-concat"][2]) for name in ("df2net", "kfs", "msn")))],
    )
    guidance_effect = Effect.of(read_recorded_ablations("guidance", "nyud2")["both"])
    yield Claim(
        "Guidance helps RSBR",
        "RSBR, Methodology",
        "`rsbr` on its relations alone, with guidance and without",
        [guidance_effect],
    )
    rsbr_effect = Effect.of((runs["rsbr"][2], runs["soor"][2]))
    yield Claim("RSBR beats SOOR", "RSBR, Table 2", "`rsbr` against `soor`, with one detector", [rsbr_effect])


def _build_review_and_slide_claims() -> Iterator[Claim]:
    layers, training = (read_recorded_ablations(name, "scene15") for name in ("cnn-layers", "cnn-training"))
    average_pooling, max_pooling = layers["average pooling"]
    for text, section, pair in (
        ("Max pooling generalises better than average pooling", "2.2.1.1", (max_pooling, average_pooling)),
        ("Dropout improves generalisation", "2.2.1.2", training["Dropout"]),
        ("Augmentation improves generalisation", "2.2.1.2", training["augmentation"]),
    ):
        yield Claim(text, f"Review {section}", "One switch in `small-cnn`", [Effect.of(pair)])
    ot8 = recorded_results(dataset="ot8")
    yield Claim(
        "Colour adds two points to GIST",
        "GIST slides, results with colour",
        "`gist-colour` against `gist`",
        [Effect.of((ot8["gist-colour"], ot8["gist"]))],
        get_approximate_range(2),
    )
    source = "Depth slides, supervised results"
    yield Claim("Depth tells indoors from outdoors", source, "DIODE could not be had; rendered depth proves nothing")
    yield Claim(
        "DPT's segmentation features with depth do it best", source, "Neither DIODE nor those weights could be had"
    )


def format_claims_table(judgements: Sequence[Judgement]) -> Checked:
    """Format the claims with their verdicts, effect sizes and experiments.

    Parameters
    ----------
    judgements : Sequence[Judgement]
        The output of `judge`.

    Returns
    -------
    Checked
        A Markdown table with one row per claim.
    """

    def format_row(claim: Claim, verdict: str, corrected: Estimate | None, uncorrected: Estimate | None) -> list[str]:
        name = next(name for name in SOURCES if claim.source.startswith(name))
        link = f'[{name}](reference/bibliography.md "cite:{SOURCES[name]}"){claim.source.removeprefix(name)}'
        if not (corrected and uncorrected):
            return [f"{claim.text} ({link})", verdict, "", "", claim.experiment]
        result = claim.effects[0].on
        dataset = f"`{result.dataset.split()[0]}`" + ", a subset" * (result.budget != "full")
        requirement = (
            "" if claim.points == POSITIVE_RANGE else " The claim needs {:.3g} to {:.3g} points.".format(*claim.points)
        )
        corrected_interval, uncorrected_interval = (
            f"{100 * estimate.low:+z.1f} to {100 * estimate.high:+z.1f}" for estimate in (corrected, uncorrected)
        )
        effect_cells = f"{100 * corrected.value:+z.1f} ({corrected_interval})", uncorrected_interval
        return [
            f"{claim.text} ({link})",
            f"**{verdict}**",
            *effect_cells,
            f"{claim.experiment} ({dataset}).{requirement}",
        ]

    header = ["Claim", "Verdict", "Effect, points", "Alone, 95%", "Experiment"]
    return format_table(header, [format_row(*judgement) for judgement in judgements])
