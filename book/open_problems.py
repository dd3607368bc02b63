# %% [markdown]
# # Open problems
#
# The rest of the book assumes plenty of labels, clean pictures, a fixed list of balanced classes, one right answer and no
# hurry. Section 5 of the [survey](https://arxiv.org/abs/2101.10531 "cite:zeng2021") drops these assumptions one at a
# time. So does this chapter, each time with a baseline and one simple remedy.
#
# All the experiments use frozen ResNet-18 features and one split. None of their settings was
# tuned. The intervals are paired, and resample the test images only.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display

import scene_lib as sl
from scene_lib.applications.scores import format_score_table
from scene_lib.open_problems import (
    cascade,
    few_labels,
    multi_label,
    surprises,
    uneven,
)
from scene_lib.open_problems.halves import Halves, Scores
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=40)


def display_scores(
    scores: Scores,
    metric: str = "Accuracy",
    tolerance: float = 0.02,
    **columns: Scores,
) -> None:
    """Display `scores` as a table, with each of `columns` as an extra column."""
    display(
        format_score_table(scores, metric, scenes.fingerprint, tolerance, columns)
    )


# %%
if chapter.has_weights("resnet18"):
    split_224, split_112 = Halves.of(scenes), Halves.of(scenes, size=112)

# %% [markdown]
# ## Few-shot
#
# Five classes are new, and each has one picture. A test image takes the class of the nearest. All of a network's vectors
# share a large common part, which tells nothing apart.
# [Wang et al., 2019](https://arxiv.org/abs/1911.04623 "cite:wang2019simpleshot") estimate it from the classes that are
# known already, take it off, and scale what is left to unit length.

# %%
if chapter.has_weights("resnet18"):
    display_scores(few_labels.evaluate_few_shot(split_224))

# %% [markdown]
# ## Semi-supervised
#
# Two training images of each class have a label, and the rest have none.
# [Zhou et al., 2004](reference/bibliography.md "cite:zhou2004") link each image to its nearest neighbours, and let the
# labels $Y$ flow along the normalised links $S$ until they settle at
#
# $$
# F = (I - \alpha S)^{-1} Y.
# $$
#
# A probe then trains on every image, with the class that reached it most. Test images are not in the graph.

# %%
if chapter.has_weights("resnet18"):
    display_scores(few_labels.evaluate_semi_supervised(split_224))

# %% [markdown]
# ## Corrupted and adversarial images
#
# First the test images get Gaussian noise of 25 grey levels, as from a small sensor at dusk. The remedy trains on noisy
# copies too. Both experiments here read the pictures at 112 pixels, to save time.

# %%
if chapter.has_weights("resnet18"):
    noisy_scores, clean_scores = surprises.evaluate_corruption(split_112)
    display_scores(noisy_scores, "Noisy", 0.03, Clean=clean_scores)

# %% [markdown]
# Now an adversary chooses the change, and may move each value by one level of 255, which nobody can see. It follows the
# sign of the loss's gradient ([Madry et al., 2018](https://openreview.net/forum?id=rJzIBfZAb "cite:madry2018")). The
# remedy trains the probe on attacked copies too. Gradients are dear, so this takes 14 images a class.

# %%
if chapter.has_weights("resnet18"):
    subset = sl.load_dataset(scenes.about.name, "quick", 14)
    white_box_scores, transfer_scores = surprises.evaluate_adversarial(
        Halves.of(subset, size=112)
    )
    display_scores(white_box_scores, "Attacked", 0.08, Borrowed=transfer_scores)

# %% [markdown]
# The *borrowed* score is a common mistake: it tests the defence against pictures that were made to fool another model. An
# adversary would attack the defended one.
#
# ## Unknown scenes
#
# A third of the classes is left out of training, and should be refused. The baseline refuses where the probe's top
# probability is low. [Sun et al., 2022](reference/bibliography.md "cite:sun2022") refuse where no training image is near.
# The score is the area under the ROC curve, so 50 is chance.

# %%
if chapter.has_weights("resnet18"):
    display_scores(surprises.evaluate_open_set(split_224), "Area")

# %% [markdown]
# ## Real-time
#
# A CNN's arithmetic grows with its input's pixels, and most pictures are easy. A cascade looks at a small copy first, and
# reads the large one only if the probe's probability is 0.8 or less. The arithmetic is in percent of the large input's.

# %%
if chapter.has_weights("resnet18"):
    accuracy, cost = cascade.evaluate_cascade(split_224, split_112)
    display_scores(accuracy, tolerance=0.03, Arithmetic=cost)

# %% [markdown]
# ## Imbalanced classes
#
# The commonest class has ten times the training images of the rarest. The remedy weighs each
# image by its class's rarity, as every classifier in this library does by default.

# %%
if chapter.has_weights("resnet18"):
    display_scores(uneven.evaluate_imbalance(split_224))

# %% [markdown]
# ## Continual learning
#
# The classes come in five lessons, and a lesson's pictures are then gone. A softmax layer that goes on training learns
# that old classes never occur. The remedy keeps two pictures of each, and replays them in every later lesson.

# %%
if chapter.has_weights("resnet18"):
    display_scores(uneven.evaluate_continual(split_224))

# %% [markdown]
# ## Multi-label
#
# A beach below a mountain is both ([Boutell et al., 2004](reference/bibliography.md "cite:boutell2004")). The benchmarks
# here give one label a picture, so **these test pictures are spliced** from halves of two real ones. Their seams are
# cleaner than any real scene's. The remedy classifies each window of the network's map, and keeps each class's best
# probability. The score is the share of the two labels that are among the top two answers.

# %%
if chapter.has_weights("resnet18"):
    display_scores(multi_label.evaluate_multi_label(split_224), "Found", 0.03)

# %% [markdown]
# ## What this shows
#
# Most of the remedies cost a few lines and recover a part of the loss. Much is left: two labels a class and a graph stay
# well behind every label, and replay stays well behind training on everything at once. The cascade keeps the accuracy,
# and saves a good part of the arithmetic.
#
# Two remedies fail. The nearest training image finds unknown scenes no better than the top probability does, and neither
# is reliable. And a probe cannot defend a frozen network: it recovers a little against the attack on its
# predecessor, and nothing against one on itself.
# That takes training the network itself against the adversary.
#
# ## Exercises
#
# 1. Give a classifier that learns the five lessons in any order with the same result, and keeps no picture.
#
#    <details><summary>Solution</summary>
#
#    The nearest class mean: each mean depends on its own class alone. Ridge regression works too, since $X^\top X$ and
#    $X^\top Y$ are sums over the images. Forgetting is hard to avoid only when the features themselves learn.
#
#    </details>
#
# 2. Why can one grey level do more harm than noise of twenty-five?
#
#    <details><summary>Solution</summary>
#
#    To first order a score moves by $g \cdot \delta$, for its gradient $g$. Over $n$ values, random signs give about
#    $\sqrt{n}$ times one value's effect, and the gradient's signs give $n$ times. Here $\sqrt{n}$ is nearly 200.
#
#    </details>
