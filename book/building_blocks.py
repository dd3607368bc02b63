# %% [markdown]
# # CNN building blocks
#
# Between 2012 and 2015, dozens of papers each changed one part of the convolutional neural network (CNN) and reported a
# gain. Section 2.2.1 of [Guo, 2017](https://hdl.handle.net/1887/52990 "cite:guo2017thesis") collects them. This chapter
# trains one small network on real scenes, from scratch, and changes one thing at a time. Batch normalisation and
# augmentation stand out. Most of the rest is too small to see.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
import scene_lib as sl
from scene_lib.book.figures import blocks, diagrams, photos, results
from scene_lib.checked import format_table, say
from scene_lib.evaluation import studies
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=40)

# %% [markdown]
# ## The plain network
#
# A convolution slides the same filters over every place. Its output is a *map*: a grid of *cells*, each with one
# response for each filter. A rectifier keeps the positive responses, and pooling halves the map's side, as does
# the first convolution's stride. Three such
# stages and one dense layer make the baseline. It has no regulariser, except that the best epoch is chosen on a tenth
# of the training images.

# %% tags=["hide-input"] caption="The plain network, with each layer's output." alt="Five boxes in a row: the picture, three convolution stages and a dense layer."
diagrams.draw_flowchart(
    {"Picture": "64 × 64", "Stage 1": "16 × 16 cells\n16 filters"}
    | {"Stage 2": "8 × 8 cells\n32 filters", "Stage 3": "4 × 4 cells\n64 filters"}
    | {"Dense": "128 units,\nthen the classes"}
)

# %% tags=["hide-input"]
chapter.format_recipe("small-cnn")

# %% [markdown]
# ## Other layers
#
# | Block | What changes |
# | --- | --- |
# | [Network in network](reference/bibliography.md "cite:lin2014") | Two 1 × 1 convolutions follow each filter bank, and a mean replaces the dense layer |
# | Average pooling | A window gives its mean, not its maximum |
# | [Stochastic pooling](reference/bibliography.md "cite:zeiler2013") | A window gives its cell $i$ with probability $a_i / \sum_j a_j$, and in testing that draw's expectation |
# | [Spatial pyramid pooling](reference/bibliography.md "cite:he2015spp") | The last map is pooled on grids of 1, 4 and 16 bins, so any size of image gives one length |
# | [Deformation pooling](reference/bibliography.md "cite:ouyang2015") | A cell pays a learned cost for its distance from the window's centre |
# | [PReLU](reference/bibliography.md "cite:he2015prelu") | Negative responses keep a learned slope |
# | [Batch normalisation](reference/bibliography.md "cite:ioffe2015") | Each filter's responses are standardised over the batch, then scaled and shifted |
#
# Deformation pooling lets filter $c$ take its response $m_c$ from a step $\delta$ away, but only where that is worth
# the cost, which the learned $a_c$ sets:
#
# $$
# \begin{aligned}
# b_c(x) &= \max_\delta \; m_c(x + \delta) - a_c^\top d(\delta), \\
# d(\delta) &= (\delta_y, \delta_x, \delta_y^2, \delta_x^2).
# \end{aligned}
# $$

# %% caption="Four poolings of one map, with windows of 3 × 3 cells, two apart. A step costs 2 here." alt="An 8 by 8 grid of digits, and four 4 by 4 grids that pool it."
blocks.plot_pooling_layers()

# %% [markdown]
# ## Other ways to train
#
# | Block | What changes |
# | --- | --- |
# | [Dropout](reference/bibliography.md "cite:srivastava2014") | Half of the dense layer's inputs are set to zero, a different half for each image |
# | [DropConnect](reference/bibliography.md "cite:wan2013") | Half of its weights are. Testing uses their mean, where the paper samples |
# | [Augmentation](reference/bibliography.md "cite:krizhevsky2012") | Each image is cropped, mirrored, turned and recoloured at random |
# | Weight decay | Every step shrinks the weights, as AdamW does it |
# | Pre-training with labels | The network first learns NYUD2's classes |
# | [Pre-training without](reference/bibliography.md "cite:dosovitskiy2014") | It first learns to tell each training image's views from the others'. The paper uses patches |
# | Cascade | A second network learns what to add to the fixed scores of the first |
# | [Ensemble](reference/bibliography.md "cite:ciresan2012") | Two networks with different seeds average their probabilities |
#
# The last four train twice as long as the plain network. To check that time alone is not the cause of a gain, the
# results also have the plain network with twice the epochs.
#
# ## A live comparison
#
# So short a training is at the mercy of its seed, and even of rounding, so this averages six splits.

# %%
baseline_model = sl.create_method("small-cnn", epochs=16)
batch_norm_model = sl.create_method("small-cnn", epochs=16, batch_norm=True)
sl.compare([baseline_model, batch_norm_model], scenes, splits=6)

# %% [markdown]
# ## What a layer responds to
#
# A filter is best shown by the patches that excite it most
# ([Zeiler and Fergus, 2014](reference/bibliography.md "cite:zeiler2014")). These come from pictures that the network
# has not seen, in grey like Scene15.

# %% caption="Each row holds one filter's six strongest patches. Flat grey lies outside the picture." alt="Three sheets of grey patches, which grow from five pixels to forty-one."
test_images = [photos.load_pagoda(), photos.load_workshop()]
test_images += [
    photos.render_image(label, 0) for label in ("street", "forest", "office")
]
blocks.plot_filter_responses(batch_norm_model.fit(scenes), test_images)

# %% [markdown]
# ## The recorded results
#
# These runs use Scene15's full protocol, three splits each. The plain network's learning rate was the best of four on
# the first split's training images, some of which the other two splits test on. Every variant keeps it, and no block's
# own setting was tuned.

# %% tags=["hide-input"] caption="What each block adds to the plain network, with paired 95% intervals." alt="A dot plot with intervals for seventeen blocks."
layer_ablations = studies.read_recorded_ablations("cnn-layers", "scene15")
ablations = layer_ablations | studies.read_recorded_ablations(
    "cnn-training", "scene15"
)
results.plot_paired_gains(ablations)

# %% tags=["hide-input"]
baseline = layer_ablations["PReLU"][1]
rows = [
    [name, str(run.headline), str(run.format_gain(baseline))]
    for name, (run, _) in ablations.items()
]
format_table(
    ["Change", "Mean-class", "Points gained"],
    [["none", str(baseline.headline), ""], *rows],
)

# %% tags=["hide-input"]
reference_results = sl.recorded_results(["gist", "imagenet-cnn"], "scene15")
say(
    chapter.summarise_ablations(ablations),
    f"\nFor scale, `gist` scores {reference_results['gist'].headline} on the same splits, ",
    f"and a ResNet-18 from ImageNet {reference_results['imagenet-cnn'].headline}.",
)

# %% [markdown]
# ## What this shows
#
# Batch normalisation and augmentation help most, and both are still in common use. Their gains
# do not add up: with Dropout as well, the three together are little ahead of normalisation alone. Dropout, DropConnect,
# an ensemble and weight decay all lean the right way, but with seventeen comparisons, an interval that only just clears
# zero is weak evidence.
#
# Pooling by the maximum matters, since the mean loses much. Its three refinements cannot be told apart from it, and a
# pyramid's merit, any input size, goes unused here. Pre-training on a thousand or so images has no clear effect,
# with labels or without. What pre-training is known for takes ImageNet's million, as
# [Pre-trained and fine-tuned networks](pretrained.ipynb) shows.
#
# This is a small network on 1,500 small pictures, and it ends behind GIST. A block that was made for deep networks and
# long training, such as the network in network, may need both to show its worth.
#
# ## Exercises
#
# 1. Which two familiar layers are the limits of deformation pooling?
#
#    <details><summary>Solution</summary>
#
#    With no costs it is max pooling. With very large quadratic costs only $\delta = 0$ can win, and it keeps every
#    second cell, as a stride does.
#
#    </details>
#
# 2. Show that stochastic pooling, in testing, lies between average and max pooling.
#
#    <details><summary>Solution</summary>
#
#    It gives $\sum_i a_i^2 / \sum_i a_i$. That is a weighted mean of the cells, so it is at most their maximum. By
#    Cauchy and Schwarz, $(\sum_i a_i)^2 \le n \sum_i a_i^2$, so it is at least their plain mean.
#
#    </details>
#
# 3. A cascade's second network learns from the first one's mistakes on the training images. When does that fail?
#
#    <details><summary>Solution</summary>
#
#    When the first fits its training images, there are no mistakes left to learn from, however many it makes on new
#    ones. An ensemble does not have that weakness, since each member faces the whole task.
#
#    </details>
