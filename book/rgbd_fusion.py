# %% [markdown]
# # Fusing colour and depth
#
# The survey reports that depth adds 10.8 points on NYUD2, and a dozen papers offer ways to fuse it with colour. This
# chapter repeats the survey's Table V for every method, on one backbone: colour alone, depth alone, and both. The gain
# is much smaller than published, and no fusion method is measurably worse without its special loss.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display

import scene_lib as sl
from scene_lib.book.figures import depth, diagrams, networks, photos, results
from scene_lib.checked import say
from scene_lib.evaluation.studies import (
    read_recorded_ablations,
    read_recorded_modalities,
)
from scene_lib.report import chapter, leaderboard

scenes = chapter.dataset_or_rooms("nyud2", budget, per_class=30)

# %% tags=["hide-input"] caption="The survey's three kinds of fusion." alt="Three rows of boxes: feature-level, consistent and distinctive fusion."
diagrams.draw_flowchart(
    {"Feature-level": "two vectors", "Join": "choose, weigh or gate"},
    {"Consistent": "two embeddings", "Draw together": "what both see is not noise"},
    {"Distinctive": "two embeddings", "Keep apart": "what only one sees is news"},
)

# %% [markdown]
# ## Feature-level fusion
#
# [Joining](depth.ipynb) two features doubles their length, and depth is the weaker half. These methods decide what to
# keep. [Song et al., 2017](reference/bibliography.md "cite:song2017msmm") choose layers that err little and repeat each
# other little.

# %% tags=["hide-input"]
chapter.format_recipe("msmm")

# %% [markdown]
# [Wang et al., 2016](reference/bibliography.md "cite:wang2016") leave the choice to two penalties. A group lasso,
# $\sum_g \lVert W_g \rVert$, can drop whole Gaussians from the [Fisher vectors](encoding.ipynb). An exclusive one,
# $\sum_m (\sum_{j \in m} \lVert w_j \rVert)^2$, makes the entries of one modality compete, so that every modality keeps
# some.

# %% tags=["hide-input"]
chapter.format_recipe("macaff")

# %% [markdown]
# [Ayub and Wagner, 2020](https://arxiv.org/abs/1911.00155 "cite:ayub2020") fuse distances. A class has several layouts,
# and each gets a pair of centroids.

# %% tags=["hide-input"]
chapter.format_recipe("cbcl")

# %% [markdown]
# The weight can also depend on the image: cell by cell for
# [Cheng et al., 2017](reference/bibliography.md "cite:cheng2017"), by attention for
# [Li et al., 2019](reference/bibliography.md "cite:li2019"), region by region for
# [Cai and Shao, 2019](reference/bibliography.md "cite:cai2019"), and along a graph for
# [Yuan et al., 2019](reference/bibliography.md "cite:yuan2019").

# %% tags=["hide-input"]
say(*map(chapter.format_recipe, ["gated-fusion", "mapnet", "lm-cnn", "acm"]))

# %% [markdown]
# ## Consistent and distinctive fusion
#
# Write $r_i$ and $h_i$ for scene $i$'s unit embeddings of colour and of HHA, and $d$ for the squared distance.
#
# | Kind | Loss | In |
# | --- | --- | --- |
# | Consistent | One linear map for both, plus a small one for each | `mmml` |
# | Consistent | $d(r_i, h_j)$ is small within a class, and large between classes | `dmmf` |
# | Consistent | $d(r_i, h_i)$ is small, after centring | `df2net`, `msn` |
# | Consistent | The two attention maps correlate, and $d(r_i, h_i)$ is less than the distance to another class | `kfs` |
# | Distinctive | Pairs or triplets within one modality | `dmmf`, `df2net` |
# | Distinctive | $(r_i \cdot h_i)^2$ is small | `msn` |
#
# The two kinds pull against each other, so a method that wants both gives them different features. The sources are
# [Zheng and Gao, 2017](reference/bibliography.md "cite:zheng2017"),
# [Zhu et al., 2016](reference/bibliography.md "cite:zhu2016"),
# [Li et al., 2018](reference/bibliography.md "cite:li2018"), and Xiong et al.,
# [2019](reference/bibliography.md "cite:xiong2019") and [2020](reference/bibliography.md "cite:xiong2020").

# %% tags=["hide-input"]
say(*map(chapter.format_recipe, ["mmml", "dmmf", "df2net", "kfs", "msn"]))

# %% caption="Where kfs attends in colour (modality 1) and in depth (modality 2). From the Middlebury stereo set, and a rendered room. Titles give the predicted class; others is NYUD2's catch-all." alt="Two scenes, each beside two similar heat maps."
if chapter.has_weights("resnet18"):
    examples = [
        photos.load_workshop_scene(),
        photos.create_rendered_scene("bedroom", 3),
    ]
    maps = sl.attention_maps(sl.create_method("kfs").fit(scenes), examples)
    display(networks.plot_heat_maps([scene.image() for scene in examples], maps))

# %% [markdown]
# ## A live comparison

# %%
if chapter.has_weights("resnet18"):
    methods = ["imagenet-cnn", "rgbd-concat", "gated-fusion", "msn"]
    display(sl.compare(methods, scenes))

# %% [markdown]
# ## The recorded results
#
# ### What depth adds
#
# Every method on NYUD2's official split, over three seeds. With one modality, the terms between modalities vanish,
# except that `trecgnet` still learns to paint the other. The RGB column of `dcnn` and `depth-fine-tuned` is one plain
# probe. `msmm` includes SigLIP, and `ss-cnn` has no pre-training. The published pairs, RGB and both, are those of Table V.
# The runs on one modality, and those without a part, were recorded in bfloat16 and the others in float32, which can
# move a figure within the [tolerance](reference/records.md).

# %% tags=["hide-input"] caption="Each method on colour, on depth and on both." alt="Three dots for each of 21 methods. Depth alone is far to the left, and colour and both lie close together."
runs = read_recorded_modalities("nyud2")
depth.plot_accuracy_by_modality(runs)

# %% tags=["hide-input"]
leaderboard.format_depth_table()

# %% tags=["hide-input"]
depth_pairs = {name: (rgbd, rgb) for name, (rgb, _, rgbd) in runs.items()}
mean_gain = sum(rgbd.versus(rgb).value for rgbd, rgb in depth_pairs.values()) / len(
    depth_pairs
)
say(
    f"Depth adds {100 * mean_gain:.1f} points on average.\n\n",
    chapter.summarise_ablations(depth_pairs),
)

# %% [markdown]
# Those are each method's gains over itself, which a method with a weak colour half wins easily. The harder test is a
# plain probe on the photograph, on the same layers of the same network.

# %% tags=["hide-input"] caption="Each method that uses ResNet-18 alone, over rgbd-concat on colour alone, with paired 95% intervals." alt="A dot plot with intervals for the RGB-D methods on NYUD2."
rgb_baseline = runs["rgbd-concat"][0]
matched_results = [
    rgbd for _, _, rgbd in runs.values() if rgbd.weights == rgb_baseline.weights
]
baseline_pairs = {
    result.title: (result, rgb_baseline) for result in matched_results
}
results.plot_paired_gains(baseline_pairs, measure="Points over the colour probe")

# %% tags=["hide-input"]
chapter.summarise_ablations(baseline_pairs)

# %% [markdown]
# That is many comparisons on one test set, so a lone interval that just clears zero is weak evidence.
#
# ### What makes depth help?
#
# These runs of `rgbd-concat` split the training images again, and see no test image. The
# [encoding](depth.ipynb) is HHA.

# %% tags=["hide-input"]
study = sl.recorded_study("depth-encodings", "nyud2 training images")
configurations = {
    "MobileNetV3-Small": {"backbone": "mobilenetv3_small_100"},
    "ResNet-18, top layer": {"backbone": "resnet18", "stages": 1},
    "ResNet-18, top two stages": {"backbone": "resnet18", "stages": 2},
    "SigLIP": {"backbone": "siglip"},
}
chapter.tabulate_modalities(
    {
        name: [
            study.where(modalities=modalities, encoding="hha", **configuration)[0]
            for modalities in (("rgb",), ("depth",), ("rgb", "depth"))
        ]
        for name, configuration in configurations.items()
    }
)

# %% [markdown]
# ### Against the control
#
# A method that uses SigLIP or DETR has `joined-rgbd` as its control, which is `rgbd-concat` on the same networks.

# %% tags=["hide-input"]
nyud2 = sl.recorded_results(sl.list_methods("rgbd"), "nyud2")
say(f"{chapter.summarise_gains(nyud2)}.")

# %% tags=["hide-input"]
nyud2

# %% [markdown]
# ### With each part, and without it

# %% tags=["hide-input"] caption="What each part or loss adds, with paired 95% intervals. The first nine are feature-level, the next six consistent, and the last three distinctive." alt="A dot plot with intervals for eighteen parts on NYUD2."
ablations = read_recorded_ablations("rgbd-fusion", "nyud2")
results.plot_paired_gains(ablations)

# %% tags=["hide-input"]
chapter.summarise_ablations(ablations)

# %% [markdown]
# ## What this shows
#
# **No method on ResNet-18 alone beats the plain probe on colour by a margin that this test set can show.**
# Only `ss-cnn` gains clearly
# over its own colour half. It has no pre-training, so its colour half is poor, and depth is the better of the two.
#
# That suggests why the published gains are larger. Depth helps when colour is weak, and it is weak in most of Table V.
# Behind ResNet-18 the measured gain is small, with any encoding, either set of layers and any loss. Behind SigLIP
# it is gone, because a better network improves colour far more than it improves depth. Two other causes remain
# untested: this copy's depth maps are reduced, and most of the papers fine-tune a Places network on each modality.
#
# Nor does any of the eighteen parts show an effect. Most of their intervals leave room for a small
# gain. Start with `rgbd-concat`, and spend the effort on the backbone.
#
# ## Exercises
#
# 1. What is the easiest way for two embeddings to agree, and what prevents it here?
#
#    <details><summary>Solution</summary>
#
#    To be constant. The loss subtracts each modality's batch mean first, which leaves a constant nothing to agree with.
#
#    </details>
#
# 2. Does depth help a stronger network?
#
#    <details><summary>Solution</summary>
#
#    Compare `joined-rgbd` on `resnet18+siglip` in the table above with `siglip-probe`, from `sl.recorded_results`. The
#    stronger colour is, the more an equal say for depth costs.
#
#    </details>
