from mymethod.jigsaw import JigsawHERBS
from mymethod.peak import Peak

__all__ = ["JigsawHERBS", "Peak"]
