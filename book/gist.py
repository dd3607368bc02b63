# %% [markdown]
# # GIST and the spatial envelope
#
# Can a scene be named without recognising anything in it? A street is upright edges that converge, a coast is one
# level line, and a forest is fine texture everywhere. GIST keeps only that: which orientations and scales are
# strong, and roughly where. This chapter shows that it names most outdoor scenes in milliseconds, that colour adds a
# little, and that it does much worse indoors, where rooms share a shape and differ in their contents. On the way it
# repeats a study from a set of [course slides](reference/bibliography.md "cite:gistslides"), which ends in a
# surprise: the classes that this scene descriptor knows best are not scenes.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display

import scene_lib as sl
from scene_lib.book.experiments.memberships import predict_held_out_memberships
from scene_lib.book.experiments.naturalness import (
    estimate_naturalness,
    label_natural_or_man_made,
)
from scene_lib.book.figures import (
    diagrams,
    envelope,
    gist,
    gist_slides,
    memberships,
    photos,
)
from scene_lib.book.figures.class_metrics import (
    compute_class_accuracy,
    get_confusion_rate,
)
from scene_lib.book.figures.gist_confusions import format_added_classes_table
from scene_lib.checked import format_table, say
from scene_lib.classifiers import LogisticRegression
from scene_lib.data.benchmarks import BENCHMARKS, OT8, OT8_WITH_OBJECTS
from scene_lib.features.gist import Gist
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("ot8", budget)

# %% [markdown]
# ## The idea
#
# [Oliva and Torralba, 2001](https://doi.org/10.1023/A:1011139631724 "cite:oliva2001") treat a scene as one object
# with a shape, its *spatial envelope*. People who were asked to sort pictures without regard to objects or
# categories used a few global properties, and five of them describe the envelope:
#
# | Property | What it asks | Low | High |
# | --- | --- | --- | --- |
# | Naturalness | Did it grow, or was it built? | Straight upright and level edges | Texture in all directions |
# | Openness | How little encloses the view? | A forest, an alley | A sea horizon |
# | Roughness | How fine are the main elements? | A bare wall | Foliage, a crowded façade |
# | Expansion, of built scenes | Does the space recede? | A building face on | A street seen along its length |
# | Ruggedness, of natural scenes | How far does the ground leave the level? | A plain | A mountainside |
#
# Each leaves a mark on the image's spectrum. Averaging the amplitude spectra of a class's images gives its
# *spectral signature*. An edge puts its energy at right angles to itself, so a horizon draws an upright spike.

# %% caption="Each class's mean amplitude spectrum, from images of equal contrast. On ot8, buildings draw a cross, a horizon draws an upright spike, and a forest spreads furthest in all directions." alt="Eight contour plots in the frequency plane. Those of forest and mountain are round, those of coast and highway are tall, and those of the city classes are crosses."
envelope.plot_spectral_signatures(scenes)

# %% [markdown]
# A signature says which structures are present. GIST adds where they are, as a coarse map of local spectra, and so
# describes the scene with no segmentation or detection.

# %% tags=["hide-input"] caption="From an image to a class. Only the last step learns." alt="Five boxes in a row: grey image, prefilter, Gabor filters, grid averages, SVM."
diagrams.draw_flowchart(
    {
        "Grey image": "256 × 256",
        "Prefilter": "even out light\nand contrast",
        "Gabor filters": "4 scales ×\n8 orientations",
        "Average": "on a 4 × 4 grid:\n512 numbers",
        "Classify": "RBF SVM",
    }
)

# %% [markdown]
# ### Evening out the light
#
# A sunlit wall has stronger edges than a shaded one, and that says nothing about the scene. The logarithm
# $L = \ln(1 + I)$ turns a change of lighting into an offset. With a wide Gaussian blur $H$, the prefilter removes
# that offset and divides by the local contrast:
#
# $$
# W = L - H * L, \qquad P = \frac{W}{0.2 + \sqrt{H * W^2}}.
# $$
#
# The constant keeps noise in a blank sky from being magnified.

# %% caption="The prefilter gives the dark trees and the pale distance similar contrast. Photograph by danielbuechele, CC BY 2.0." alt="A grey photograph of a pagoda above a lake, beside its prefiltered version, in which only edges and texture remain."
gist.plot_prefiltering(photos.load_pagoda())

# %% [markdown]
# ### A bank of filters
#
# A *Gabor filter* responds to stripes of one width and one direction, so it passes one patch of the spectrum. The bank
# has four scales $s$ and eight orientations $j$. For a frequency of radius $r$ cycles per pixel, at an angle $d_j$ from
# the direction $\pi j / 8$, a filter's gain is
#
# $$
# G_{sj} = \exp\Big( -3.5 \big( r / f_s - 1 \big)^2 - 2 \pi d_j^2 \Big), \qquad f_s = \frac{0.3}{1.85^s}.
# $$

# %% caption="Left: where each of the 32 filters passes 70% of the amplitude. Right: the real part of four of them, 49 pixels across." alt="Four half rings of eight ovals in the frequency plane, beside four striped kernels that grow in size."
gist.plot_filter_bank()

# %% [markdown]
# The filters cover half of the plane, because a real image's spectrum repeats in the other half. That also makes
# each response complex, and its modulus is a smooth measure of local energy that does not flicker with the stripes.
#
# ### The descriptor
#
# One entry is a filter's mean energy in one cell $c$ of the grid:
#
# $$
# g_{sjc} = \frac{1}{|c|} \sum_{p \in c} \big| (P * G_{sj})(p) \big|.
# $$

# %% caption="Each cell's 32 entries as a rosette. A bright wedge lies along the edges that excite it, and the outer ring is the finest scale. Photograph by danielbuechele, CC BY 2.0." alt="Three grey images, each under a four by four grid of rosettes. The forest's rosettes are bright in all directions, and those over sky and road are dark."
gist.plot_gist_descriptors(
    {
        "Photograph": photos.load_pagoda(),
        "Street (rendered)": photos.render_image("street", 10),
        "Forest (rendered)": photos.render_image("forest", 10),
    }
)

# %% [markdown]
# ## The recipe
#
# The classifier compares descriptors by the kernel $\exp(-\gamma \lVert g - g' \rVert^2)$, with $\gamma$ and C
# chosen on folds of the training images.

# %% tags=["hide-input"]
chapter.format_recipe("gist")

# %% [markdown]
# ## Learning naturalness
#
# If the descriptor holds the envelope, a property should be a direction in it: $w \cdot g + b$. Learning $w$ takes
# labels, and the dataset has them for one property only. Coast, forest, mountain and open country are natural, and
# the other classes are man-made. Openness, roughness, expansion and ruggedness vary *within* each class and would
# need every image rated, so this chapter **explains those four and does not learn them**.

# %%
linear_model = sl.make_pipeline(Gist(), LogisticRegression())
binary_result = sl.evaluate(linear_model, label_natural_or_man_made(scenes))
say(
    "One direction tells natural from man-made with ",
    binary_result.headline,
    " mean-class accuracy (",
    binary_result.bounds,
    ").",
)

# %% caption="Each test image's place on the learned axis. The model saw two labels, natural (green) and man-made (orange), and never the classes." alt="A row of ticks for each class. The natural classes lie to the right of zero and the man-made ones to the left, with a few ticks on the wrong side."
envelope.plot_naturalness_axis(estimate_naturalness(linear_model, scenes))

# %% [markdown]
# The axis is graded although its labels were not. On `ot8`, look for the highways: a road through open land is
# man-made by its label, and partly natural by its looks.
#
# ## Does the layout matter?
#
# With one block, the descriptor knows which textures are present and not where. Compare that with finer grids:

# %%
grid_results = sl.compare(
    [sl.create_method("gist", blocks=blocks) for blocks in (1, 2, 4, 8)], scenes
)
grid_results

# %% tags=["hide-input"]
say(
    "The 4 × 4 grid leads a single block by ",
    grid_results["gist"].format_gain(grid_results[0]),
    " points. ",
    "Going on to 8 × 8 changes the score by ",
    grid_results[3].format_gain(grid_results["gist"]),
    ".",
)

# %% [markdown]
# The mix of textures does most of the work. One would expect a coarse layout, such as sky above and ground below, to
# help, and a fine one to belong to the single photograph. The quick budget has too few images to settle either: see
# whether an interval excludes zero, and rerun with `budget = "full"`.
#
# ## Does colour help?
#
# GIST is computed in grey. The slides add the plainest description of colour: for each of red, green and blue, the
# share of the pixels in each of ten ranges of value. It has no layout at all.

# %% tags=["hide-input"]
chapter.format_recipe("colour-histogram")

# %% [markdown]
# Joining the vectors adds their squared distances, so the kernel becomes a product: two images are alike only if
# both their structure and their colours are. With histograms $h$ and a weight $\lambda$,
#
# $$
# k = \exp\big(-\gamma \lVert g - g' \rVert^2\big) \, \exp\big(-\gamma \lambda^2 \lVert h - h' \rVert^2\big).
# $$

# %% tags=["hide-input"]
chapter.format_recipe("gist-colour")

# %%
hsv_model = sl.create_method("colour-histogram", space="hsv")
sl.Comparison(
    [
        grid_results["gist"],
        *sl.compare(["colour-histogram", hsv_model, "gist-colour"], scenes),
    ]
)

# %% [markdown]
# ## The eight scenes, beside the slides
#
# These are the recorded runs on all of `ot8`, with 100 training images a class. "Published" is the slides' figure,
# which comes from one split.

# %% tags=["hide-input"]
methods = ["gist", "colour-histogram", "gist-colour"]
ot8 = sl.recorded_results(methods, "ot8")
ot8

# %% tags=["hide-input"] caption="Where each class's test images went, in percent, with the mean of the diagonal. Left: the recorded runs. Right: the slides' own numbers." alt="Three pairs of confusion matrices that look alike. GIST with and without colour has a strong diagonal, weakest at open country. Colour alone has a weak one."
gist_slides.plot_confusion_matrices(*ot8)

# %% tags=["hide-input"]
say(
    f"{chapter.describe_comparison(ot8['gist-colour'], ot8['gist'])}. "
    f"GIST gets {compute_class_accuracy(ot8['gist'], ['open_country'])} of open country right, and "
    f"{compute_class_accuracy(ot8['gist-colour'], ['open_country'])} with colour. It calls "
    f"{get_confusion_rate(ot8['gist'], 'open_country', 'coast'):.1%} of open country a coast, and "
    f"{get_confusion_rate(ot8['gist'], 'coast', 'open_country'):.1%} of the coasts open country. With colour, those are "
    f"{get_confusion_rate(ot8['gist-colour'], 'open_country', 'coast'):.1%} and "
    f"{get_confusion_rate(ot8['gist-colour'], 'coast', 'open_country'):.1%}."
)

# %% [markdown]
# ## Typical and untypical images
#
# The kernel also says how well an image stands for its class. Sum its row of the class's own kernel matrix,
#
# $$
# t_i = \sum_{j \in \text{class}} \exp\big( -\lVert g_i - g_j \rVert^2 / r^2 \big),
# $$
#
# where $r^2$ is the class's mean squared distance from its centre. This is a kernel density estimate: high where an
# image has many near neighbours, and close to one where it has only itself.

# %% tags=["hide-input"]
# The slides' example classes, or substitutes if the dataset is rendered.
example_classes = (
    ["street", "suburb", "forest"]
    if scenes.about.rendered
    else ["highway", "open_country", "coast"]
)

# %% tags=["benchmark-photos"] caption="The three most and the three least typical images of three classes." alt="Three rows of six photographs. Those on the left of each row share one plain layout, and those on the right are cluttered or lack a clear horizon."
memberships.plot_typicality_extremes(Gist(), scenes, example_classes)

# %% [markdown]
# ## The errors
#
# The SVM's scores become probabilities through a softmax, whose temperature is fitted on held-out training images.
# The mistakes that it is surest of show what the descriptor cannot see.

# %%
class_memberships = predict_held_out_memberships("gist", scenes)

# %% tags=["benchmark-photos"] caption="The most confident errors, each with its label and its two most probable classes." alt="Twelve misclassified photographs."
memberships.plot_predictions(class_memberships.select_errors())

# %% [markdown]
# Open country and coast are a hard pair, here and in the slides. They have the same envelope: natural, open, and cut
# by a level horizon. What parts them is whether the lower half is grass or water, and a grey average of edge energy
# says little about that. Open country is also the class of what is left over, so it shades into forest and mountain.

# %% tags=["benchmark-photos"] caption="Open country taken for coast, and coast for open country." alt="Photographs of level landscapes under a wide sky."
memberships.plot_predictions(
    class_memberships.select_errors(*example_classes[1:]), 6
)

# %% [markdown]
# ## Soft memberships
#
# A field below a mountain belongs to two classes, and one label has to drop one of them. The slides propose giving
# each image a share in every class. The probabilities are such shares.

# %% caption="How the test images of one class are shared among all the classes, the clearest members on the left." alt="Stacked bars. The class's own share falls from left to right, and several other classes take its place."
memberships.plot_class_probabilities(class_memberships, example_classes[1])

# %% tags=["benchmark-photos"] caption="The test images whose second class is most probable." alt="Six photographs, each divided about evenly between two classes."
memberships.plot_predictions(class_memberships.sort_by_ambiguity(), 6)

# %% tags=["hide-input"]
top1_accuracy, top2_accuracy = (
    grid_results["gist"].create_measurement(
        f"top {k}", class_memberships.compute_top_k_accuracy(k)
    )
    for k in (1, 2)
)
say(
    "On this split the label is the first guess for ",
    top1_accuracy,
    " of the images, and one of the first two for ",
    top2_accuracy,
    ".",
)

# %% [markdown]
# A share is the classifier's doubt about the label. It is not the part of the picture that a class covers: an image
# that is like no class is divided too.
#
# ## Faces, airplanes and butterflies
#
# What does a scene descriptor make of things that are not scenes? The slides add three classes of Caltech-101
# ([Fei-Fei et al., 2004](reference/bibliography.md "cite:feifei2004")) in turn. Faces are unlike any landscape.
# Airplanes should be harder, being level shapes against sky and fields. Butterflies are a last attempt to break it.
#
# The first two steps train on 150 images a class, as the slides do. They tested on part of the remaining faces and
# airplanes, and these runs test on all. Caltech-101 has only 91 butterflies, for which the slides give neither a
# protocol nor a score, so in the last step *every* class trains on 60. Compare that row's classes with each other,
# and not with the rows above.

# %% tags=["hide-input"]
extended_results = sl.Comparison(
    [
        sl.recorded_results("gist", benchmark.name)["gist"]
        for benchmark in OT8_WITH_OBJECTS
    ],
    recorded=True,
)
extended_results

# %% tags=["hide-input"]
say(
    "Class by class, with the slides' figures in brackets:\n\n",
    format_added_classes_table(extended_results),
)

# %% tags=["hide-input"] caption="Ten classes, in percent. The slides do not say whether their run included colour." alt="Two similar confusion matrices, in which the rows and columns of airplane and face are almost empty off the diagonal."
gist_slides.plot_confusion_matrices(extended_results[1])

# %% [markdown]
# Is that object recognition? Caltech's faces and airplanes are framed alike in nearly every picture, which suits a
# fixed grid. With one block, only a class's mix of textures is left to go on:

# %%
extended_scenes = chapter.load_optional_dataset(
    "ot8+faces+airplanes+butterflies", budget
)
if extended_scenes:
    runs = sl.compare(
        ["gist", sl.create_method("gist", blocks=1)], extended_scenes, splits=2
    )
    class_groups = {"Eight scenes": OT8.counts} | {
        label: [label] for label in ("face", "airplane", "butterfly")
    }
    rows = [
        [name, *(compute_class_accuracy(run, labels) for run in runs)]
        for name, labels in class_groups.items()
    ]
    display(format_table(["Classes", "4 × 4 grid", "One block"], rows))

# %% tags=["benchmark-photos"] caption="The most and the least typical images of the added classes." alt="Rows of faces, airplanes and butterflies. The typical faces are centred, and the typical airplanes are level and seen from the side."
extended_scenes = chapter.load_optional_dataset(
    "ot8+faces+airplanes+butterflies", budget
)
if extended_scenes:
    display(
        memberships.plot_typicality_extremes(
            Gist(), extended_scenes, ["face", "airplane", "butterfly"]
        )
    )

# %% [markdown]
# Nothing in GIST is about scenes. It describes a *picture*, and does well on any class whose pictures resemble each
# other, in layout or in texture, and resemble nothing else on offer. An added class has no near neighbour, as coast
# has in open country, so its score says more about how the dataset was collected than about faces or airplanes. The
# same people even sit for several of the portraits, and so fall on both sides of a split. A small face in a street
# would go unnoticed.
#
# ## Indoors, and in grey
#
# The frozen ResNet-18 of the [chapter on pre-trained networks](pretrained.ipynb) stands beside the three methods for
# scale. Scene15 is grey, so there the histogram holds brightness alone.

# %% tags=["hide-input"]
scene15 = sl.recorded_results([*methods, "imagenet-cnn"], "scene15")
scene15

# %% tags=["hide-input"]
sl.recorded_results([*methods, "imagenet-cnn"], "nyud2")

# %% tags=["hide-input"]
indoor_classes = BENCHMARKS["scene15"].indoor
say(
    f"On Scene15, GIST gets {compute_class_accuracy(scene15['gist'], indoor_classes)} of the indoor classes' images right, "
    f"against {compute_class_accuracy(scene15['gist'], BENCHMARKS['scene15'].counts.keys() - indoor_classes)} of the others."
)

# %% [markdown]
# ## What this shows
#
# Texture and coarse layout carry much of an outdoor scene's class, at almost no cost. There colour is weak alone, and
# adds a little. Indoors GIST does far worse: a bedroom and a living room are both boxes with furniture along the walls,
# and it takes a bed to tell them apart. Colour helps on NYUD2 too, but leaves it well behind the network. GIST also
# assumes the photographer's habits, an upright camera and a level horizon, since its grid is fixed to the frame.
#
# ## Exercises
#
# 1. What happens to the descriptor when the image is mirrored left to right?
#
#    <details><summary>Solution</summary>
#
#    Its entries are permuted. The grid's columns swap, and orientation $j$ becomes $(8 - j) \bmod 8$. The
#    classifier does not know this, so mirrored copies of the training images are new information to it.
#
#    </details>
#
# 2. Why can each response be computed with a much smaller inverse FFT than the image's own?
#
#    <details><summary>Solution</summary>
#
#    The product of the spectrum and a filter is nearly zero outside one small patch. Moving that patch to the
#    origin multiplies the response by a phase, which the modulus removes, and a small inverse FFT then samples the
#    response on a coarser grid. That is enough for an average. Compare `Gist()` with `Gist(exact=True)`.
#
#    </details>
#
# 3. Evaluate `sl.create_method("gist", size=64)`. What has changed, besides the speed?
#
#    <details><summary>Solution</summary>
#
#    The filters are set in cycles per pixel, so in a smaller image they all respond to coarser structure of the
#    scene. Fine texture, such as leaves and brickwork, is gone, and classes that differ mainly in it suffer most.
#
#    </details>
