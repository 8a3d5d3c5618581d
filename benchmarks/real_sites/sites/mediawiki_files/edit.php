<?php
// Applies the changes on the standard input, through MediaWiki's own services.

use MediaWiki\MediaWikiServices;

require_once getenv('MW_INSTALL_PATH') . '/maintenance/Maintenance.php';

class ApplyChanges extends Maintenance {
    public function execute() {
        $services = MediaWikiServices::getInstance();
        $user = User::newFromName('Editor');
        foreach (json_decode(stream_get_contents(STDIN)) as $change) {
            $title = Title::newFromText($change->title);
            $page = $services->getWikiPageFactory()->newFromTitle($title);
            // Day 0 has a history, as a wiki in use does.
            $age_s = ($change->age_days ?? 0) * 86400;
            MWTimestamp::setFakeTime($age_s ? time() - $age_s : false);
            $status = match ($change->action) {
                'save' => $page->doUserEditContent(new WikitextContent($change->text), $user, ''),
                'delete' => $services->getDeletePageFactory()
                    ->newDeletePage($page, $user)
                    ->deleteUnsafe(''),
                'move' => $services->getMovePageFactory()
                    ->newMovePage($title, Title::newFromText($change->to))
                    ->move($user, '', $change->redirect),
            };
            if (!$status->isOK()) {
                $this->fatalError("MediaWiki refused a change: $status");
            }
            DeferredUpdates::doUpdates();
        }
    }
}

$maintClass = ApplyChanges::class;
require_once RUN_MAINTENANCE_IF_MAIN;
