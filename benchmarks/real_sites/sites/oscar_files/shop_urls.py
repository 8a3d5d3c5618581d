"""Oscar's URLs, with a mended paginator."""

from django.apps import apps
from django.core.paginator import Paginator
from django.urls import include, path
from oscar.apps.search.views.base import BaseSearchView


class NewestFirst(Paginator):
    """Haystack on Whoosh gives a wrong last page, so this slices all the results itself."""

    def __init__(self, results, *args, **kwargs):
        # A delisted product has no category, and leaves the list of all products too.
        listed = [result for result in results[:1000] if result.category]
        super().__init__(sorted(listed, key=lambda result: -int(result.pk)), *args, **kwargs)


BaseSearchView.paginator_class = NewestFirst

urlpatterns = [
    path("i18n/", include("django.conf.urls.i18n")),
    path("", include(apps.get_app_config("oscar").urls[0])),
]
