# %% [markdown]
# # Depth features
#
# A depth camera sees a room's shape, whatever its paint and lighting. Its *RGB-D* images have two *modalities*: the
# colour of each pixel, and its distance. Networks are trained on millions of photographs, but NYUD2 has 795 depth
# maps to train on. How should depth be shown to a network, and can a network learn it from so little? This chapter
# compares five encodings and three ways of training. Depth alone stays far behind colour under all of them.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display

import scene_lib as sl
from scene_lib.book.figures import depth, diagrams, photos, results
from scene_lib.checked import format_table, say
from scene_lib.evaluation.studies import (
    read_recorded_ablations,
    read_recorded_modalities,
)
from scene_lib.features.depth.pictures import ENCODINGS
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("nyud2", budget, per_class=30)

# %% [markdown]
# ## From distances to a picture
#
# With the camera's focal lengths $f_x, f_y$ and centre $(c_x, c_y)$, a pixel $(u, v)$ has the ray
# $q = ((u - c_x) / f_x, (v - c_y) / f_y, 1)$, and its depth $Z$ gives the point $P = Zq$. On a plane, $1 / Z$ is a
# linear function of $q$, whose coefficients point at right angles to the plane. So a least-squares fit in a small
# window gives the surface's **normal** $n$.
#
# Rooms are mostly floors and walls, so **gravity** $g$ is the direction that is most nearly along the floors' normals
# and across the walls'. Guess it, sort the surfaces into floors and walls by the guess, and take the eigenvector with
# the least eigenvalue of
#
# $$
# \sum_\text{walls} n n^\top - \sum_\text{floors} n n^\top
# $$
#
# as the next guess. **HHA** ([Gupta et al., 2014](https://arxiv.org/abs/1407.5736 "cite:gupta2014")) is a picture whose
# three channels give it its name: the horizontal disparity $1/Z$, the height above the floor, and the angle between $n$
# and $g$. The last two do not change when the camera tilts, so a table top looks the same from anywhere.

# %% caption="HHA of a measured depth map. Its holes, in white, are filled first. From the Middlebury stereo set of Scharstein et al." alt="A motorcycle in a workshop, its depth, its HHA picture, and maps of disparity, height and angle."
depth.plot_hha_channels(photos.load_workshop_scene())

# %% [markdown]
# The other four encodings keep less. *Grey* is the logarithm of the depth on a fixed scale, and alone among them keeps
# the absolute distance. *Colour* spreads each image's own range from red to blue, *shaded* lights the surfaces as a
# lamp would, and *normals* shows $n$ as a colour.

# %% caption="A rendered bedroom under each encoding." alt="A rendered bedroom and five pictures of its depth: grey, colour-mapped, shaded, normals and HHA."
depth.plot_depth_encodings(photos.create_rendered_scene("bedroom", 3))

# %% [markdown]
# Once depth is a picture, any method can read it. The simplest joins one frozen network's features of both pictures
# ([Song et al., 2015](reference/bibliography.md "cite:song2015")). It is the control for every RGB-D method, and like
# all of them it takes `modalities="rgb"` or `modalities="depth"`.

# %% tags=["hide-input"]
chapter.format_recipe("rgbd-concat")

# %% [markdown]
# ## Three ways to learn depth

# %% tags=["hide-input"] caption="Where each method gets its filters from." alt="Three rows of boxes: fine-tuning, training from patches, and translation."
diagrams.draw_flowchart(
    {"depth-fine-tuned": "an ImageNet network", "Fine-tune": "every layer, on HHA"},
    {"dcnn": "a shallow, new network", "Train on patches": "then on whole images"},
    {"trecgnet": "one encoder", "Classify": "and paint the\nother modality"},
)

# %% [markdown]
# **Fine-tuning** starts from filters that were made for colour and texture, which depth hardly has.

# %% tags=["hide-input"]
chapter.format_recipe("depth-fine-tuned")

# %% [markdown]
# **Patches.** Depth has fewer kinds of pattern than colour, so
# [Song et al., 2019](https://arxiv.org/abs/1809.06269 "cite:song2019") train a small network from nothing. Each image
# gives many patches, and each patch borrows its scene's label.

# %% tags=["hide-input"]
chapter.format_recipe("dcnn")

# %% [markdown]
# **Translation.** A label is a few bits, and the other modality is a whole picture.
# [Du et al., 2019](https://arxiv.org/abs/1904.12254 "cite:du2019") make the encoder of each modality predict the other
# as well as the class. That also works on pairs that have no label.

# %% tags=["hide-input"]
chapter.format_recipe("trecgnet")

# %% caption="What the decoders paint of two rendered rooms that they have not seen." alt="Two rooms, each as a photograph and as HHA, beside blurred predictions of each from the other."
if chapter.has_weights("resnet18"):
    rooms = sl.load_dataset("rooms", "quick", per_class=20)
    model = sl.create_method("trecgnet", epochs=20, translation=10).fit(rooms)
    test_scenes = [
        photos.create_rendered_scene(label, 500) for label in ("bedroom", "kitchen")
    ]
    display(depth.plot_modality_translations(test_scenes, model))

# %% [markdown]
# Two more methods look for extra supervision. [Liao et al., 2016](https://arxiv.org/abs/1509.06470 "cite:liao2016")
# make the network segment the image as well as classify it, and
# [Cheng et al., 2016](reference/bibliography.md "cite:cheng2016") let each modality's classifier label unlabelled
# images for the other's, which is *co-training*.

# %% tags=["hide-input"]
chapter.format_recipe("ss-cnn")

# %% tags=["hide-input"]
chapter.format_recipe("co-training")

# %% [markdown]
# ## A live comparison

# %%
if chapter.has_weights("resnet18"):
    settings = [{"modalities": "rgb"}, {"modalities": "depth"}]
    settings.append({"modalities": "depth", "encoding": "normals"})
    models = [
        sl.create_method("rgbd-concat", **overrides) for overrides in settings
    ]
    display(sl.compare(models, scenes))

# %% [markdown]
# ## The recorded results
#
# ### Encodings
#
# The frozen ResNet-18 on each encoding. Choosing an encoding is tuning, so these runs split NYUD2's training images
# again, by room, and see no test image. Brackets hold 95% intervals.

# %% tags=["hide-input"]
study = sl.recorded_study("depth-encodings", "nyud2 training images")
study = study.where(backbone="resnet18", stages=2)
depth_results, rgbd_results = (
    {
        name: study.where(modalities=modalities, encoding=name)[0]
        for name in ENCODINGS
    }
    for modalities in (("depth",), ("rgb", "depth"))
)
rgb_result = study.where(modalities=("rgb",))[0]
format_table(
    ["Encoding", "Depth alone", "Points over HHA", "Points that it adds to colour"],
    (
        [
            name,
            f"{result.headline} ({result.bounds})",
            str(result.format_gain(depth_results["hha"])) * (name != "hha"),
            str(rgbd_results[name].format_gain(rgb_result)),
        ]
        for name, result in depth_results.items()
    ),
)

# %% [markdown]
# ### Ways of training
#
# The "Depth" column compares them. `rgbd-concat` trains no filter at all.

# %% tags=["hide-input"]
names = [
    "rgbd-concat",
    "depth-fine-tuned",
    "dcnn",
    "trecgnet",
    "ss-cnn",
    "co-training",
]
modality_results = read_recorded_modalities("nyud2")
chapter.tabulate_modalities({name: modality_results[name] for name in names})

# %% tags=["hide-input"] caption="What each kind of training adds, with paired 95% intervals. The first three rows classify depth alone." alt="A dot plot with intervals for five parts on NYUD2."
ablations = read_recorded_ablations("depth-training", "nyud2")
results.plot_paired_gains(ablations)

# %% tags=["hide-input"]
say(chapter.summarise_ablations(ablations), "\n", modality_results["dcnn"][2].note)

# %% [markdown]
# ## What this shows
#
# HHA scores highest, but with so few rooms no encoding can be told apart from it. Of the three ways of training, none
# beats the frozen ImageNet network on depth. A shallow network trained from nothing draws level with a fine-tuned one,
# and it owes that to its patches. So the survey's claim that training from scratch is better is not borne out, but
# neither is pre-training on photographs worth much on depth.
#
# Extra supervision helps the two networks that start from nothing, `dcnn` and `ss-cnn`. Translation and co-training
# start from a pre-trained one, and show no effect that 654 test images can detect.
#
# ## Exercises
#
# 1. Fine-tuning on photographs jitters their colours. Why not on HHA?
#
#    <details><summary>Solution</summary>
#
#    Its channels are measurements. Scaling the height turns a table into a bed. A mirror image is still a possible
#    room, so flipping is safe.
#
#    </details>
#
# 2. The camera sees no floor. What does the height channel hold?
#
#    <details><summary>Solution</summary>
#
#    Heights count from the lowest point in view. If that is less than 0.9 m below the camera, the camera is taken to
#    stand 1.3 m high instead. Either way they are right among themselves, and all wrong by the same amount.
#
#    </details>
