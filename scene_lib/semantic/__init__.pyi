from .dictionaries import ClassWords as ClassWords
from .dictionaries import LabelConsistentCodes as LabelConsistentCodes
from .layout import ObjectLayout as ObjectLayout
from .meta_objects import MetaObjects as MetaObjects
from .mined_parts import MinedParts as MinedParts
from .object_field import SceneObjectField as SceneObjectField
from .objectness import DiscriminativeObjects as DiscriminativeObjects
