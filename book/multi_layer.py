# %% [markdown]
# # Multi-layer features
#
# A network's last layer keeps what ImageNet's classes need, and drops the rest. Texture and layout, which tell many
# scenes apart, are clearer lower down. Which layers help, and how should they be combined? This chapter shows that on
# Scene15 several layers beat one, at no extra cost. It also shows how augmentation in the wrong place reports a gain
# where there is none.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display

import scene_lib as sl
from scene_lib.book.figures import diagrams, networks, photos, results
from scene_lib.checked import format_table, say
from scene_lib.evaluation.studies import DATASETS, FUSIONS
from scene_lib.features.backbone import ConvCells
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=20)

# %% [markdown]
# ## The idea
#
# ResNet-18 has a first convolution, its *stem*, and then four *stages* of two blocks each. Each stage's map has half
# the side of the one before, twice the channels, and cells that see more of the picture.

# %% caption="Each stage's map, with its three main components as colours. Photograph by danielbuechele, CC BY 2.0." alt="A pagoda beside four colour grids, from a fine one that follows edges to a coarse one of a few regions."
if chapter.has_weights("resnet18"):
    stages = {
        f"Stage {stage}": ConvCells(layer=f"stage:{stage}") for stage in range(1, 5)
    }
    display(networks.plot_feature_maps(photos.load_pagoda(), stages))

# %% [markdown]
# Every method here averages a layer $l$ over its cells and scales the mean to unit length, which gives $x_l$. One pass
# of the network yields them all. The methods differ in which layers they take, and in where they fuse them.

# %% tags=["hide-input"] caption="Early fusion joins features. Late fusion joins the classifiers' answers." alt="Three rows of boxes. Two join layers before one classifier, and one multiplies three classifiers' probabilities."
diagrams.draw_flowchart(
    {
        "ftotlm": "all four stages",
        "Join": "960 numbers",
        "Softmax": "one classifier",
    },
    {"dag-cnn": "blocks chosen on\nheld-out images", "Join": "the chosen ones"}
    | {"Softmax": "one classifier"},
    {"g-ms2f": "the last three stages", "Softmax": "one for each stage"}
    | {"Product": "of the probabilities"},
)

# %% [markdown]
# ### Join them all
#
# [Liu et al., 2019](https://doi.org/10.1016/j.neucom.2019.01.090 "cite:liu2019") put every stage side by side, in
# `ftotlm`. A linear classifier on the joined vector adds up a score from each, $s = \sum_l W_l \, x_l$.

# %% tags=["hide-input"]
chapter.format_recipe("ftotlm")

# %% [markdown]
# ### Choose some
#
# [Yang and Ramanan, 2015](https://doi.org/10.1109/ICCV.2015.144 "cite:yang2015") found that all layers together
# overfit. They start from the last and add whichever helps most on held-out training images, until none does.

# %% tags=["hide-input"]
chapter.format_recipe("dag-cnn")

# %% [markdown]
# ### Let each vote
#
# [Tang et al., 2017](https://doi.org/10.1016/j.neucom.2016.11.023 "cite:tang2017") train a classifier $p_l$ on each
# stage, and fuse them by one of two rules
# ([Kittler et al., 1998](https://doi.org/10.1109/34.667881 "cite:kittler1998")):
#
# $$
# p(c) \propto \prod_l p_l(c) \qquad \text{or} \qquad p(c) \propto \sum_l p_l(c).
# $$
#
# The product is right if the stages are independent given the class, and it lets one confident stage veto a class.
# The sum forgives a stage that is confidently wrong.

# %% tags=["hide-input"]
chapter.format_recipe("g-ms2f")

# %% [markdown]
# ## A live comparison
#
# The network runs once, for the first method. The others read its by-products from the cache.

# %%
if chapter.has_weights("resnet18"):
    display(sl.compare(["imagenet-cnn", "ftotlm", "dag-cnn", "g-ms2f"], scenes))

# %% [markdown]
# ## The recorded results

# %% tags=["hide-input"]
names = ["imagenet-cnn", "ftotlm", "dag-cnn", "g-ms2f", "ftotlm-aug"]
recorded = {dataset: sl.recorded_results(names, dataset) for dataset in DATASETS}
recorded["scene15"]

# %% tags=["hide-input"]
recorded["nyud2"]

# %% tags=["hide-input"]
say(
    *(
        f"- {chapter.summarise_gains(comparison)}.\n"
        for comparison in recorded.values()
    )
)

# %% [markdown]
# ### One layer at a time

# %% tags=["hide-input"] caption="A linear probe on each block of ResNet-18 alone, with 95% intervals. Block 2.1 is the first of stage 2." alt="Two curves of accuracy, for Scene15 and NYUD2, that rise from the stem and level off in the last stage."
layer_studies = {
    dataset: sl.recorded_study("layers", dataset) for dataset in DATASETS
}
single_block_results = {
    name: [study.where(blocks=(block,))[0] for block in range(9)]
    for name, study in layer_studies.items()
}
block_names = [
    "Stem",
    *(f"{stage}.{half}" for stage in range(1, 5) for half in (1, 2)),
]
results.plot_accuracy_curves(single_block_results, block_names, "Block")

# %% [markdown]
# ### All layers, or chosen ones?
#
# The survey says that taking every layer overfits. If so, `dag-cnn` should be ahead of its own recipe with all nine.

# %% tags=["hide-input"]
all_block_results = {
    name: study.where(blocks="all")[0] for name, study in layer_studies.items()
}
say(
    *(
        f"- {chapter.describe_comparison(recorded[name]['dag-cnn'], all_block_results[name])}.\n"
        for name in DATASETS
    )
)

# %% [markdown]
# ### Product or sum, scores or features?
#
# The survey says that the product beats the sum, and that fusing scores beats fusing features. The table has each other
# way to fuse the same three stages, and after the semicolon its lead over the product of scores. To be added or
# multiplied, the shorter features are repeated to the longest one's length.

# %% tags=["hide-input"]
product_results = [recorded[dataset]["g-ms2f"] for dataset in DATASETS]
rows = [
    ["scores", "product", *(str(result.headline) for result in product_results)]
]
for fusion, rule in FUSIONS:
    rows.append([fusion, rule])
    for product_result in product_results:
        study = sl.recorded_study("fusion", product_result.dataset)
        (variant,) = study.where(fusion=fusion, rule=rule)
        rows[-1].append(
            f"{variant.headline}; {variant.format_gain(product_result)}"
        )
format_table(["Fused", "Rule", *DATASETS], rows)

# %% [markdown]
# ## Augmentation, and a lesson on leakage
#
# The survey credits `ftotlm-aug` with 19.5 points on MIT67, for training on crops as well as whole images.

# %% tags=["hide-input"]
chapter.format_recipe("ftotlm-aug")

# %% [markdown]
# The recipe makes its crops inside `fit`, so they come from training images alone. There is an easier way to write
# it: crop the whole dataset, save the files, and split the enlarged folder. A test picture then often has an
# overlapping crop of the same photograph among the training pictures. The last row makes that mistake on purpose.
# **It is not a valid result**, and it is in no leaderboard.

# %% tags=["hide-input"]
baseline, augmented = (
    recorded["scene15"][name] for name in ("ftotlm", "ftotlm-aug")
)
(leaked,) = sl.recorded_study("leakage", "scene15 with leaked crops")
runs = {
    "None": baseline,
    "After the split": augmented,
    "Before the split (invalid)": leaked,
}
rows = [
    [name, f"{run.summary()['n_test']:,}", f"{run.headline} ({run.bounds})"]
    for name, run in runs.items()
]
say(
    format_table(
        ["Crops on Scene15", "Test pictures", "Mean-class (95% interval)"], rows
    ),
    *(
        f"\n- {chapter.describe_comparison(comparison['ftotlm-aug'], comparison['ftotlm'])}."
        for comparison in recorded.values()
    ),
)

# %% [markdown]
# The leaked run also has the narrowest interval, since it takes five views of a photograph for five independent
# pictures. The false gain is modest here, because a linear classifier on frozen features can memorise little. A
# fine-tuned network can memorise much more.
#
# This does not show that the paper leaked: we could not check its protocol, its crops differ from ours, and Scene15
# leaves less room than MIT67. Neither way of cropping comes near its gain here. In your own data, give related
# pictures one `group` in [`labels.csv`](reference/own-data.md#label-tables).
#
# ## What this shows
#
# The lower layers come free with the pass that gives the last one, so they are the cheapest gain in this part of the
# book. It is clear on Scene15, and within the noise on NYUD2.
#
# The survey's finer claims are not borne out. Chosen layers cannot be told apart from all of them, nor the product of
# scores from their sum, nor fused scores from joined features. Only multiplying the features loses: it pairs channels
# that have nothing to do with each other.
#
# ## Exercises
#
# 1. Show that the product of softmax classifiers is itself one softmax classifier on the joined features. Why do
#    `g-ms2f` and `ftotlm` differ all the same?
#
#    <details><summary>Solution</summary>
#
#    $\prod_l \exp(W_l x_l)_c = \exp(\sum_l W_l x_l)_c$, and the normalisers do not depend on $c$. The family is the
#    same, and the training is not: in `g-ms2f` each $W_l$ has to classify alone, so it cannot lean on the others.
#
#    </details>
#
# 2. Which blocks does `dag-cnn` choose, and is the choice stable?
#
#    <details><summary>Solution</summary>
#
#    Read `sl.create_method("dag-cnn").fit(train)[0].chosen_` for the training images of several seeds of
#    `sl.split_scenes`. Neighbouring blocks carry much the same information, so expect them to swap.
#
#    </details>
#
# 3. A third of the leaked pictures train. What share of the test pictures has a view of its photograph among them?
#
#    <details><summary>Solution</summary>
#
#    Each has four siblings, so $1 - (2/3)^4$, or four in five. Splitting 70/30 would make it 99 in 100.
#
#    </details>
