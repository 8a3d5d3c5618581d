"""Changes the forum through its models, as its forms do."""

from datetime import timedelta
from types import SimpleNamespace

from django.contrib.auth.models import AnonymousUser, User
from django.db import transaction
from django.db.models import F
from django.utils import timezone
from machina.apps.forum.models import Forum
from machina.apps.forum_conversation.models import Post, Topic
from machina.apps.forum_permission.shortcuts import assign_perm


def admit_guests():
    for permission in ("can_see_forum", "can_read_forum"):
        assign_perm(permission, AnonymousUser())


@transaction.atomic
def apply(changes):
    now = timezone.now()
    for change in changes:
        date = now - timedelta(seconds=change["age_s"])
        ACTIONS[change["action"]](SimpleNamespace(**change, date=date))


def start(change):
    topic = Topic.objects.create(
        forum=_forum(change),
        poster=_member(change),
        subject=change.subject,
        type=Topic.TOPIC_POST,
        status=Topic.TOPIC_UNLOCKED,
    )
    Topic.objects.filter(pk=topic.pk).update(created=change.date)
    reply(change)


def reply(change):
    topic = _topic(change)
    subject = f"Re: {topic.subject}" if topic.posts_count else topic.subject
    post = topic.posts.create(poster=_member(change), subject=subject, content=change.text)
    # The models date everything now, but day 0 has a history, as a forum in use does.
    Post.objects.filter(pk=post.pk).update(created=change.date, updated=change.date)
    _topic(change).update_trackers()
    Topic.objects.filter(pk=topic.pk).update(updated=change.date)


def edit(change):
    post = Post.objects.get(pk=change.post)
    post.content, post.updated_by = change.text, post.poster
    post.updates_count += 1
    post.save()


def rename(change):
    post = _topic(change).first_post
    post.subject = change.subject
    post.save()
    post.topic.save()  # for the slug


def move(change):
    topic = _topic(change)
    topic.forum, topic.status = _forum(change), Topic.TOPIC_MOVED
    topic.save()


def lock(change):
    topic = _topic(change)
    topic.status = Topic.TOPIC_LOCKED
    topic.save()


def delete(change):
    _topic(change).delete()


def delete_post(change):
    Post.objects.get(pk=change.post).delete()


def view(change):
    for topic, views in change.views.items():
        Topic.objects.filter(pk=topic).update(views_count=F("views_count") + views)


def _topic(change):
    return Topic.objects.get(pk=change.topic)


def _forum(change):
    return Forum.objects.get_or_create(name=change.forum, type=Forum.FORUM_POST)[0]


def _member(change):
    return User.objects.get_or_create(username=change.member)[0]


ACTIONS = {
    action.__name__: action
    for action in (start, reply, edit, rename, move, lock, delete, delete_post, view)
}
